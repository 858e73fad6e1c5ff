"""Gathers the facts of an installation's health, from Kafka and from the read model."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from tocsin.connectors.kafka import controls
from tocsin.connectors.kafka.admin import Admin
from tocsin.connectors.kafka.builds import Build, Member
from tocsin.connectors.kafka.cluster import KafkaSettings
from tocsin.connectors.kafka.open_transactions import OpenTransaction, open_too_long
from tocsin.connectors.kafka.reader import Reader
from tocsin.connectors.providers.breakers import SILENT_AFTER_MS, OpenBreaker, still_open
from tocsin.connectors.sql import progress
from tocsin.connectors.sql.lateness import Lateness, lateness
from tocsin.connectors.sql.model import ReadModel
from tocsin.connectors.sql.overview import Silence
from tocsin.streams import topics
from tocsin.streams.engine.ports import Vault
from tocsin.streams.records.base import DAY
from tocsin.streams.records.providers import BreakerChanged


class Live(NamedTuple):
    """What Kafka says, which holds whether or not a projector runs."""

    workers: dict[str, list[Member]]
    """By role."""
    open_transactions: list[OpenTransaction]
    pauses: dict[str, int]
    breakers: list[OpenBreaker]
    paused_by: Mapping[str, tuple[str, str]] = {}
    """Who paused each channel, and why."""
    unlisted: frozenset[str] = frozenset()
    """Channels that have topics, though the policy does not list them. They need no worker."""


class Projected(NamedTuple):
    """What the read model says."""

    as_of: int
    stale: bool
    lateness: Lateness
    """As it was when the read model was last current, if that is stale."""
    silences: list[Silence]
    pauses: dict[str, int]
    breakers: list[OpenBreaker]


def ask_kafka(kafka: KafkaSettings, roles: Iterable[str], vault: Vault | None, now: int) -> Live:
    """Raises KafkaProblem within seconds if Kafka is away."""
    admin = Admin(kafka)
    admin.brokers()
    outboxes = [topics.OUTBOX, *([topics.LIVE_OUTBOX] if kafka.live else [])]
    with ThreadPoolExecutor(3) as threads:
        pauses = threads.submit(controls.pauses, kafka)
        reports = threads.submit(_breaker_reports, kafka, now)
        transactions = threads.submit(open_too_long, admin, outboxes, vault, now)
        workers = {role: _members(admin, role) for role in roles}
    since = {channel: each.at for channel, each in pauses.result().items()}
    by = {channel: (each.by, each.reason) for channel, each in pauses.result().items()}
    return Live(workers, transactions.result(), since, still_open(reports.result(), vault), by)


def ask_read_model(
    model: ReadModel, partitions: int, now: int, retention_ms: int = topics.RETENTION_DAYS * DAY
) -> Projected:
    """`retention_ms` is how far back the topics go. Raises DatabaseProblem."""
    as_of, overview = progress.as_of(model.database, partitions), model.overview
    stale = progress.is_stale(as_of, now)
    late = lateness(model.database, as_of if stale else now, retention_ms)
    held = overview.silences(now).items, overview.pauses(), model.providers.open_breakers(now)
    return Projected(as_of, stale, late, *held)


def _members(admin: Admin, role: str) -> list[Member]:
    group, describe = admin.kafka.prefix + role, admin.client.describe_consumer_groups
    found = admin.ask(f"describe the group {group}", describe, [group]).members
    members = (Member(each.host.lstrip("/"), Build.of(each.client_id)) for each in found)
    return sorted(members, key=lambda each: (each.build, each.host))


def _breaker_reports(kafka: KafkaSettings, now: int) -> list[BreakerChanged]:
    admin = Admin(kafka)
    places = [(topics.PROVIDERS, number) for number in range(kafka.partitions)]
    # Only the first partition has any.
    starts = admin.ends(places) | admin.first_since(places[:1], now - SILENT_AFTER_MS)
    with Reader(kafka, [topics.PROVIDERS], starts=starts, skip_unreadable=True) as reader:
        return [each.record for each in reader.backlog() if isinstance(each.record, BreakerChanged)]
