"""Answers to whoever submitted a batch or gave a command."""

from collections.abc import Sequence

from msgspec.structs import replace

from tocsin.streams import topics
from tocsin.streams.engine.transaction import Transaction
from tocsin.streams.errors import Invalid
from tocsin.streams.records.decisions import CommandReceipt, Stage
from tocsin.streams.records.receipts import Reason
from tocsin.streams.records.requests import BatchReceipt, Ordinary, Status, Verdict

STILL_OPEN = "another alert on this subject is still open: a later incident, or another producer's"
"""The detail of an accepted acknowledgement."""
_MOST_NAMED = 10


class Rejection(Exception):
    """Raised before anything is written. The message names the field and the cause."""

    def __init__(self, reason: Reason, detail: str) -> None:
        super().__init__(detail)
        self.reason = reason


def replayed(receipt: BatchReceipt, digest: str) -> Verdict:
    """The answer to a batch whose key has this receipt. Raises Rejection if its content differs."""
    if receipt.digest != digest:
        raise Rejection(Reason.COLLISION, "key: was already used for other content")
    return Verdict(Status.REPLAYED, receipt)


def opt_outs_kept(settings: Sequence[str]) -> str:
    """The detail of an accepted change that would have undone the person's own opt-outs."""
    return f"kept the person's own opt-outs, which only resubscribe undoes: {_some(settings)}"


def unknown_choices(names: Sequence[str]) -> str:
    """The detail of an accepted change whose preferences may be misspelt."""
    return f"these preferences name nothing in the policy, so have no effect yet: {_some(names)}"


def _some(names: Sequence[str]) -> str:
    rest = len(names[_MOST_NAMED:])
    return ", ".join(names[:_MOST_NAMED]) + (f" and {rest} more" if rest else "")


def reason_for(error: Invalid | Rejection) -> Reason:
    return error.reason if isinstance(error, Rejection) else Reason.INVALID


def reply(tx: Transaction, reply_to: str, answer: Verdict | Ordinary) -> None:
    if reply_to:
        partition = tx.env.partition_of(topics.reply_client(reply_to))
        tx.emit(topics.VERDICTS, reply_to, answer, partition)


def record_command(tx: Transaction, receipt: CommandReceipt, refusal: Reason | None = None) -> None:
    stage = receipt.stage if refusal else Stage.APPLIED
    ended = replace(receipt, at=tx.now, stage=stage, reason=refusal or "")
    tx.emit(topics.DECISION_RECEIPTS, receipt.command_id, ended)
