"""Keeps the digests of unsubscribe tokens, and turns a redeemed one into a change of consent."""

from collections.abc import Mapping

import msgspec
from msgspec.structs import replace

from tocsin.streams.channels import EVERY_CHANNEL, named
from tocsin.streams.engine.tables import ExpiringTable
from tocsin.streams.engine.transaction import Transaction
from tocsin.streams.errors import Invalid
from tocsin.streams.intake import recipients
from tocsin.streams.intake.journal import Journal
from tocsin.streams.intake.lifetimes import PROFILES
from tocsin.streams.policy.preferences import outside, stated, with_settings, within
from tocsin.streams.policy.types import Policy
from tocsin.streams.receipts.pseudonyms import recipient_ref
from tocsin.streams.records.base import DAY
from tocsin.streams.records.requests import (
    BatchReceipt,
    ChangeRecipient,
    LinkAction,
    Redeem,
    Status,
    Submission,
    UnsubscribeToken,
    Verdict,
)
from tocsin.streams.records.stored import ForwardedToken, KnownToken, Profile, Undo
from tocsin.streams.requests import internal_requests
from tocsin.streams.requests.limits import recipient_subject, to_json
from tocsin.streams.tokens import links
from tocsin.streams.tokens.standing import Standing

TOKENS = ExpiringTable[KnownToken]("token")
TOKEN_LIFE_MS = 366 * DAY
UNDO_WITHIN_MS = DAY


def check(tx: Transaction, token: UnsubscribeToken) -> None:
    if token.scope != EVERY_CHANNEL:
        named(tx.env.installed, token.scope, "scope")
    elif token.types:
        raise Invalid("types: need a channel as the scope")


def remember(tx: Transaction, token: UnsubscribeToken) -> None:
    ref = recipient_ref(tx.vault, token.id)
    known = KnownToken(tx.now + TOKEN_LIFE_MS, ref, token.scope, token.as_of, token.types)
    known.tenant, known.job_id = token.tenant, token.job_id
    known.named, known.home = tx.partition, tx.env.partition_of(recipient_subject(token.id))
    TOKENS.put(tx, known, token.digest)


def forward(tx: Transaction, submission: Submission, redeem: Redeem) -> bool:
    """Sends a redemption and its token to their person's partition, unless this is it."""
    known = TOKENS.get(tx, redeem.digest)
    if known is None or _is_home(tx, known):
        return False
    onward = replace(submission, subject=links.subject_on(tx.env, known.home))
    for record in ForwardedToken(redeem.digest, known), onward:
        internal_requests.send_to(tx, record, known.home, hurried=True)
    return True


def change(tx: Transaction, policy: Policy, redeem: Redeem) -> ChangeRecipient | None:
    """The change that a link's holder asks for, if any. Raises Invalid for an unknown token."""
    known, profile = _holder(tx, redeem)
    if profile is None or redeem.action is LinkAction.ASK:
        return None
    values: Mapping[str, bool | None]
    if redeem.action is LinkAction.UNDO:
        if (undo := _undo(tx, profile, redeem)) is None:
            return None
        values, source = {name: was or None for name, was in undo.settings.items()}, "undo-link"
    else:
        named, whole = _settings(policy, known)
        settings = [whole] if redeem.action is LinkAction.STOP_ALL else named
        values, source = dict.fromkeys(settings, False), "unsubscribe-link"
    changes = to_json(with_settings({}, values), "preferences")
    return ChangeRecipient(profile.id, preferences=changes, source=source)


def apply(
    tx: Transaction, journal: Journal, policy: Policy, redeem: Redeem, author: recipients.Author
) -> None:
    """Makes the change, and notes what an opt-out replaced. Repeating one never extends that."""
    known, profile = _holder(tx, redeem)
    if profile is None or (wanted := change(tx, policy, redeem)) is None:
        return
    before, earlier = _stated(profile.preferences), _undo(tx, profile, redeem)
    recipients.apply(tx, journal, wanted, author._replace(job_id=known.job_id))
    if redeem.action is LinkAction.UNDO:
        return
    turned = {name: name in before for name in _stated(wanted.preferences) if before.get(name, 1)}
    undo = earlier or Undo(redeem.digest, tx.now + UNDO_WITHIN_MS, {})
    if settings := undo.settings | turned:
        profile = PROFILES.load(tx, known.recipient_ref)
        profile.undo = replace(undo, settings=settings)
        PROFILES.put(tx, profile, known.recipient_ref)


def answer(tx: Transaction, policy: Policy, redeem: Redeem) -> Verdict:
    """Tells a link's page how things stand, and stores nothing. Raises Invalid as `change` does."""
    known, profile = _holder(tx, redeem)
    standing = Standing()
    if profile:
        named, whole = _settings(policy, known)
        off = {name for name, on in _stated(profile.preferences).items() if not on}
        all_stopped = not off.isdisjoint((whole, outside(whole)))
        state = all_stopped or off.issuperset(named), all_stopped, bool(_undo(tx, profile, redeem))
        standing = Standing(profile.id, known.tenant, *state)
    receipt = BatchReceipt("", "", 0, tx.now)
    return Verdict(Status.ACCEPTED, receipt, detail=standing.sealed(tx.vault))


def _holder(tx: Transaction, redeem: Redeem) -> tuple[KnownToken, Profile | None]:
    """A token and its person, who is None once erased, even if the id has a new holder."""
    known = TOKENS.get(tx, redeem.digest)
    if known is None:
        raise Invalid("token: was never issued, or has expired")
    if not _is_home(tx, known):
        raise Invalid("record: must be alone in its batch")
    profile = PROFILES.get(tx, known.recipient_ref)
    return known, profile if profile and known.as_of >= profile.since else None


def _is_home(tx: Transaction, known: KnownToken) -> bool:
    return known.home < 0 or known.home == tx.partition


def _settings(policy: Policy, known: KnownToken) -> tuple[list[str], str]:
    """The settings that a token names, and the one for its whole channel from the same sender."""
    whole = "enabled" if known.scope == EVERY_CHANNEL else f"{known.scope}.enabled"
    if not known.types:
        return [whole], whole
    named = [policy.kind_of(type).setting(known.scope) for type in known.types]
    return [within(known.tenant, each) for each in named], within(known.tenant, whole)


def _undo(tx: Transaction, profile: Profile, redeem: Redeem) -> Undo | None:
    undo = profile.undo
    return undo if undo and undo.digest == redeem.digest and tx.now < undo.until else None


def _stated(choices: str) -> dict[str, bool]:
    return stated(msgspec.json.decode(choices))
