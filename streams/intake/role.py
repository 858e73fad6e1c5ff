"""Intake's role: accepts, replays or rejects each batch, and gives its verdict."""

from msgspec.structs import replace

from tocsin.streams import topics
from tocsin.streams.engine.tasks import wakers
from tocsin.streams.engine.timers import Timer, Wakers
from tocsin.streams.engine.transaction import Transaction
from tocsin.streams.errors import BadRecord, Invalid, Replayable
from tocsin.streams.intake import (
    checking,
    escalation,
    fan_out,
    identity,
    lifetimes,
    operator_commands,
    recipients,
    subjects,
    unsubscribing,
    withdrawals,
)
from tocsin.streams.intake.applying import Applier
from tocsin.streams.intake.intents import IntentFactory
from tocsin.streams.intake.journal import Journal
from tocsin.streams.intake.operator_commands import OperatorCommands
from tocsin.streams.policy.types import Policy
from tocsin.streams.receipts import intent_receipts, unreached
from tocsin.streams.records.base import Priority, Record
from tocsin.streams.records.controls import Reseal
from tocsin.streams.records.decisions import (
    AlertSilenced,
    EndChain,
    InternalRequest,
    Resend,
    StillPending,
    Unreached,
)
from tocsin.streams.records.jobs import Mode
from tocsin.streams.records.journal import Confirm, SuppressionChanged
from tocsin.streams.records.receipts import Reason
from tocsin.streams.records.requests import (
    BatchReceipt,
    Command,
    Event,
    LinkAction,
    Notify,
    Ordinary,
    Redeem,
    Request,
    Status,
    Submission,
    UnsubscribeToken,
    Verdict,
)
from tocsin.streams.records.stored import Enrolment, FanOut, ForwardedToken, KnownBatch
from tocsin.streams.requests import internal_requests, limits, traces, verdicts
from tocsin.streams.requests.verdicts import Rejection
from tocsin.streams.upgrades.shims import unsigned_request

Lanes = set[tuple[Priority, int]]


class Intake:
    """A batch is checked whole before any of it is applied, so a rejection appends nothing."""

    name = "intake"
    inputs: tuple[str, ...] = (topics.OUTBOX,)
    urgent_input = topics.OUTBOX
    linger_offset_ms = 0

    def __init__(
        self,
        policy: Policy,
        template_digest: str,
        commands: OperatorCommands,
        mode: Mode = Mode.ACTIVE,
    ) -> None:
        if mode is Mode.SHADOW:
            self.inputs = (topics.LIVE_OUTBOX, topics.OUTBOX)
            self.urgent_input = topics.LIVE_OUTBOX
        self._policy = policy
        self._commands = commands
        self._wakers: Wakers = {escalation.STEP_DUE: self._escalate, **commands.wakers}
        self._wakers |= wakers(fan_out.REST, withdrawals.COPY)
        self._intents = IntentFactory(policy, template_digest, mode)
        self._applier = Applier(policy, self._intents)

    def waiting_since(self, topic: str, record: Record, unawaited: bool, now: int) -> int | None:
        """Of services' requests, only ordinary notifications and events that nobody awaits wait."""
        if not isinstance(record, Submission):
            return None if isinstance(record, InternalRequest) and record.hurried else now
        may_wait = unawaited or not record.reply_to
        return now if may_wait and all(map(self._is_ordinary, record.requests)) else None

    def _is_ordinary(self, request: Record) -> bool:
        if not isinstance(request, Notify):
            return isinstance(request, Event)
        return self._may_wait(request.type, request.priority)

    def _may_wait(self, type: str, priority: str = "") -> bool:
        rules = self._policy.for_type(type)
        return not (rules and (rules.essential or (priority or rules.priority) == "urgent"))

    def handle(self, tx: Transaction, topic: str, record: Record) -> None:
        if isinstance(record, Submission):
            self._take_batch(tx, topic, record)
        elif isinstance(record, InternalRequest):
            self._take_internal(tx, topic, internal_requests.opened(tx, record))
        else:
            self._take_internal(tx, topic, unsigned_request(record))

    def wake(self, tx: Transaction, timer: Timer) -> None:
        self._wakers[timer.purpose](tx, timer)

    def _take_batch(self, tx: Transaction, topic: str, record: Submission) -> None:
        if record.reply_to and not limits.is_id(record.reply_to):
            raise BadRecord("reply_to: is too long or holds a control code")
        if record.traceparent:
            record.traceparent = traces.checked(record.traceparent)
        lanes: Lanes = set()
        try:
            limits.check(record)
            if tx.env.partition_of(record.subject) != tx.partition:
                raise Invalid("subject: is on the wrong partition; use murmur2 of the subject")
            requests = record.requests
            only = requests[0] if len(requests) == 1 else None
            if type(only) is Redeem and unsubscribing.forward(tx, record, only):
                return
            if type(only) not in operator_commands.REQUESTS:
                verdict, lanes = self._judge(tx, record)
            elif topic == topics.OUTBOX and (answer := self._commands.take(tx, record)):
                verdict = answer
            else:  # a scheduler gives the verdict, or this is a shadow and it is not its to give
                return
        except (Invalid, Rejection) as error:
            self._reject(tx, topic, record, error)
            return
        if reply_to := record.reply_to:
            verdict.confirmations += len(lanes)
            for lane, partition in sorted(lanes):
                tx.emit(topics.JOURNAL[lane], reply_to, Confirm(reply_to), partition)
            if record.ask_ordinary:
                asked = {each.type for each in requests if isinstance(each, Notify)}
                if types := tuple(sorted(filter(self._may_wait, asked))):
                    verdicts.reply(tx, reply_to, Ordinary(types))
            verdicts.reply(tx, reply_to, verdict)

    def _escalate(self, tx: Transaction, timer: Timer) -> None:
        if raised := escalation.take_step(tx, timer):
            origin, notify = raised
            try:
                until = self._applier.notify(tx, Journal(tx), origin, notify)
            except Rejection as rejection:
                intent_receipts.rejected(tx, origin.key, rejection.reason, self._intents.version)
            else:
                pending = StillPending(origin.subject, origin.authorization, until)
                subjects.prolong(tx, pending, busy=True)

    def _reject(
        self, tx: Transaction, topic: str, submission: Submission, error: Invalid | Rejection
    ) -> None:
        reason = verdicts.reason_for(error)
        verdict = Verdict(Status.REJECTED, reason=reason, detail=str(error))
        verdicts.reply(tx, submission.reply_to, verdict)
        if submission.requests and all(isinstance(each, Redeem) for each in submission.requests):
            return  # anyone can invent a token, and that is no producer's mistake to count
        if reason in operator_commands.REFUSALS and isinstance(submission.requests[0], Command):
            return  # it has a CommandReceipt, and was no notification
        key = submission.key if limits.is_id(submission.key, limits.MAX_KEY_BYTES) else None
        producer = submission.producer if limits.is_id(submission.producer) else ""
        version = self._intents.version
        intent_receipts.rejected(tx, key, reason, version, submission.traceparent, producer)
        if reason is Reason.UNKNOWN_TYPE and topic == topics.OUTBOX and not submission.origin:
            # The type may be in a policy that is still rolling out, so keep the batch for replay.
            # Its as_of stops that replay from reaching a later holder of an erased id.
            as_of = lifetimes.meant_at(submission, lifetimes.time_of(tx, submission))
            again = replace(submission, reply_to="", as_of=as_of)
            raise Replayable(f"{reason}: {error}", tx.env.codec.encode(again))

    def _take_internal(self, tx: Transaction, topic: str, record: Record) -> None:
        match record:
            case Submission():
                self._take_batch(tx, topic, record)
            case UnsubscribeToken():
                unsubscribing.remember(tx, record)
            case ForwardedToken(digest, token):
                unsubscribing.TOKENS.put(tx, token, digest)
            case _ if topic == topics.LIVE_OUTBOX:
                pass  # the rest concern the live installation's state, and a shadow has its own
            case Resend(intent):
                self._intents.reissue(tx, intent)
            case FanOut():
                fan_out.name_actor(tx, record)
            case Enrolment():
                fan_out.enrol(tx, record)
            case EndChain():
                escalation.end_one(tx, record)
            case StillPending():
                subjects.prolong(tx, record)
            case AlertSilenced():
                escalation.silenced(tx, record)
            case Unreached():
                unreached.count(tx, record)
            case SuppressionChanged():
                Journal(tx).change(record)
            case Reseal():
                recipients.reseal(tx, record)
            case _:
                self._commands.receive(tx, record)

    def _judge(self, tx: Transaction, submission: Submission) -> tuple[Verdict, Lanes]:
        """Returns the verdict, and the lanes and partitions that must confirm the batch.

        A replay is recognised first, so it is still one after the policy or the version changes.
        """
        if type(first := submission.requests[0]) is Redeem and first.action is LinkAction.ASK:
            if len(submission.requests) > 1:
                raise Invalid("action: ask must be alone in its batch")
            return unsubscribing.answer(tx, self._policy, first), set()
        batch_id = identity.batch_id(tx.vault, submission)
        digest = identity.batch_digest(tx.vault, submission)
        subject = subjects.load(tx, submission.subject)
        if known := subjects.recall(tx, subject, batch_id):
            return verdicts.replayed(known.receipt, digest), _urgent(known.changed)
        if submission.state and submission.state == subject.state:
            return Verdict(Status.REPLAYED, subject.state_receipt), set()
        checking.check(tx, self._policy, submission)
        if submission.expected_version not in (-1, subject.version):
            detail = f"expected_version: the subject is at version {subject.version}"
            raise Rejection(Reason.STALE_VERSION, detail)

        subjects.advance(tx, subject, submission)
        confirming = submission.confirm_intents or any(map(_enrols, submission.requests))
        journal = Journal(tx, submission.reply_to if confirming else "")
        receipt = BatchReceipt(batch_id, digest, subject.version, lifetimes.time_of(tx, submission))
        busy_until = self._applier.apply(tx, journal, submission, subject, receipt)
        changed, memory = tuple(sorted(journal.changed)), self._policy.memory
        known = KnownBatch(busy_until + memory.identities, receipt, changed)
        subjects.remember(tx, memory, subject, submission, known)
        lanes = journal.notified if confirming else set()
        verdict = Verdict(Status.ACCEPTED, receipt, "", "; ".join(journal.remarks), journal.owed)
        return verdict, lanes | _urgent(changed) if changed else lanes


def _enrols(request: Request) -> bool:
    return isinstance(request, Notify) and bool(request.enrol)


def _urgent(partitions: tuple[int, ...]) -> Lanes:
    return {(Priority.URGENT, partition) for partition in partitions}
