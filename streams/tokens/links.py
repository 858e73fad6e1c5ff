"""The links in a message, and the capabilities that they carry."""

import hashlib
import re
from base64 import urlsafe_b64decode, urlsafe_b64encode
from functools import lru_cache
from hmac import compare_digest
from itertools import count
from typing import NamedTuple, Self

from tocsin.streams.channels import EVERY_CHANNEL, ChannelRules
from tocsin.streams.delivery import Links
from tocsin.streams.engine.ports import Vault
from tocsin.streams.engine.transaction import Environment, Transaction
from tocsin.streams.errors import MissingKey
from tocsin.streams.policy.types import BUILT_IN, Policy, TypeOrCategory
from tocsin.streams.records.base import DAY
from tocsin.streams.records.jobs import Item, ItemKind, Job
from tocsin.streams.records.requests import (
    LinkAction,
    Redeem,
    Submission,
    UnsubscribeToken,
    Withdraw,
    WithdrawalKind,
)
from tocsin.streams.requests import internal_requests
from tocsin.streams.requests.limits import MAX_TOKEN_TYPES, OWN_PRODUCER
from tocsin.streams.tokens import bounce_tokens
from tocsin.streams.upgrades.strings import link_fields

ACKNOWLEDGE_WITHIN_MS = 30 * DAY

_TAG_LENGTH = 6
_UNSUBSCRIBE_TOKEN = re.compile(
    r"(?P<partition>0|[1-9][0-9]{0,3})\.[A-Za-z0-9_-]{43}"
    rf"(\.(?P<tags>([A-Za-z0-9_-]{{{_TAG_LENGTH}}}){{0,{MAX_TOKEN_TYPES}}})"
    r"(\.(?P<scope>[a-z0-9]{1,32})(?P<tenant>\.t)?)?)?"
)
_USUAL_SCOPE = "email"


class Stops(NamedTuple):
    """What an unsubscribe token turns off, by names that come from the policy and never from it."""

    scope: str
    """An installed channel's name, or all."""
    kinds: set[TypeOrCategory]
    """The categories that it turns off there."""
    unlisted: int
    """How many more it turns off, which the policy does not list."""
    in_tenant: bool = False
    """It turns them off within its message's tenant alone."""

    @property
    def everything(self) -> bool:
        return not (self.kinds or self.unlisted)


class Alert(NamedTuple):
    """What one message lets one person acknowledge: its own incident, and no later one."""

    recipient: str
    subject: str
    owner: str = ""
    incident: int = 0
    as_of: int = 0
    """An erasure of the recipient's id after this time ends the link."""

    @classmethod
    def of(cls, job: Job, item: Item) -> Self:
        return cls(job.recipient, item.alert_subject, item.alert_owner, item.incident, job.since)

    @property
    def acknowledgement(self) -> Withdraw:
        return Withdraw(
            WithdrawalKind.ACK, self.recipient, owner=self.owner, incident=self.incident
        )


def issue(tx: Transaction, web_url: str, job: Job) -> Links:
    """Makes a job's links. Intake is told of a token in this commit, and so before any click."""
    proof = bounce_tokens.token(tx.vault, job, tx.now) if job.destination else ""
    if not web_url:
        return Links(proof=proof)
    unsubscribe = ""
    if (rules := tx.env.installed[job.channel]).unsubscribe_links and _is_optional(job):
        types, tenant = _types(job, rules), job.tenant_id
        # Under one number, a commit's tokens share a batch. By person, each would need its own.
        token, grant = unsubscribe_token(
            tx.env, tx.partition, job.recipient, job.channel, types, tenant
        )
        grant.as_of, grant.job_id = job.since, job.id
        internal_requests.send_to(tx, grant, tx.partition)
        unsubscribe = f"{web_url}/unsubscribe/{token}"
    acknowledge = tuple(
        item.alert_subject
        and f"{web_url}/acknowledge/" + acknowledge_token(tx.vault, Alert.of(job, item), tx.now)
        for item in job.items
    )
    return Links(f"{web_url}/inbox", f"{web_url}/preferences", unsubscribe, acknowledge, proof)


def unsubscribe_token(
    env: Environment,
    partition: int,
    recipient: str,
    scope: str,
    types: tuple[str, ...] = (),
    tenant: str = "",
) -> tuple[str, UnsubscribeToken]:
    """Makes a token, as PARTITION.RANDOM.TAGS.SCOPE, and the request that stores its digest there.

    A tag for each type, any scope but email, and a last .t for a tenant tell a page what the token
    stops. The digest covers them, so one that has been altered to say something else does nothing.
    """
    tags, named = "".join(map(_tag, types)), "" if scope == _USUAL_SCOPE else scope
    if tenant and types:
        named = f"{scope}.t"
    token = f"{partition}.{_text(env.vault.random(32))}.{tags}.{named}".rstrip(".")
    return token, UnsubscribeToken(recipient, _digest(token), scope, types=types, tenant=tenant)


def stops(env: Environment, policy: Policy, token: str) -> Stops | None:
    """What an unsubscribe token turns off if it is valid, or None if the text cannot be one."""
    if (match := _UNSUBSCRIBE_TOKEN.fullmatch(token)) is None:
        return None
    scope, text = match["scope"] or _USUAL_SCOPE, match["tags"] or ""
    if scope != EVERY_CHANNEL and scope not in env.installed:
        return None
    tags = {text[at : at + _TAG_LENGTH] for at in range(0, len(text), _TAG_LENGTH)}
    # A type that has left the policy may have given its name to a category.
    names = {name for name in (*policy.types, *BUILT_IN, *policy.categories) if _tag(name) in tags}
    kinds = set(map(policy.kind_of, names))
    return Stops(scope, kinds, len(tags - set(map(_tag, names))), bool(match["tenant"]))


def redemption(
    env: Environment, token: str, key: str, action: LinkAction = LinkAction.STOP
) -> Submission | None:
    """The batch that applies an unsubscribe token, or None if the text cannot be one."""
    if (match := _UNSUBSCRIBE_TOKEN.fullmatch(token)) is None:
        return None
    partition = int(match["partition"]) % env.partitions  # there were more, before a restore
    return Submission(
        OWN_PRODUCER, subject_on(env, partition), key, (Redeem(_digest(token), action),)
    )


def subject_on(env: Environment, partition: int) -> str:
    """The subject of the redemptions that go to a partition."""
    subjects = (f"unsubscribe/{number}" for number in count())
    return next(each for each in subjects if env.partition_of(each) == partition)


def acknowledge_token(vault: Vault, alert: Alert, now: int) -> str:
    """Encrypts an alert as a token, and signs it so that nothing else encrypted passes for one."""
    fields = map(str, (now + ACKNOWLEDGE_WITHIN_MS, *alert))
    sealed = _text(vault.seal("\0".join(fields).encode()))
    return f"{sealed}.{vault.digest('acknowledge', sealed)}"


def acknowledged(vault: Vault, token: str, now: int) -> Alert | None:
    """The alert that a token acknowledges, unless it is forged or has expired."""
    sealed, _, digest = token.partition(".")
    if not token.isascii() or not compare_digest(digest, vault.digest("acknowledge", sealed)):
        return None
    try:
        plain = vault.unseal(urlsafe_b64decode(sealed + "=="))
    except MissingKey:
        return None
    expires_at, recipient, subject, owner, incident, as_of = link_fields(plain.decode())
    alert = Alert(recipient, subject, owner, int(incident), int(as_of))
    return alert if now < int(expires_at) else None


def _is_optional(job: Job) -> bool:
    return not (job.essential or (job.items and all(item.required for item in job.items)))


def _types(job: Job, rules: ChannelRules) -> tuple[str, ...]:
    """The types whose categories a message's link stops. A reminder's has none, and stops all.

    Whoever leaves a summary is unlikely to mean the alerts in it, unless it holds nothing else.
    """
    items = [item for item in job.items if not item.required]
    if not items or (rules.reminds and items[0].kind is ItemKind.UNREAD):
        return ()
    if len(items) == 1:
        return (items[0].type,)
    others = [item for item in items if not (item.alert_subject or item.kind is ItemKind.ALL_CLEAR)]
    return tuple(dict.fromkeys(item.type for item in others or items))


@lru_cache(maxsize=4096)
def _tag(type: str) -> str:
    return _text(hashlib.sha256(type.encode()).digest())[:_TAG_LENGTH]


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _text(data: bytes) -> str:
    return urlsafe_b64encode(data).rstrip(b"=").decode()
