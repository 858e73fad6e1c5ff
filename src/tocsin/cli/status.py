"""`tocsin status`, which shows what is wrong, each role's backlog, and what the workers run."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from rich.console import Console
from rich.table import Table

from tocsin.cli.display import print_troubles
from tocsin.cli.options import AsJson, LoadedConfig, print_json, to_second
from tocsin.config import Config
from tocsin.connectors.clock import wall_time
from tocsin.connectors.health.surveys import Projected, ask_read_model
from tocsin.connectors.health.troubles import Health, Waiting, judge
from tocsin.connectors.kafka.groups import GroupStatus, group_status
from tocsin.connectors.kafka.installation import verify
from tocsin.connectors.sources import inspection
from tocsin.connectors.sql.database import Database
from tocsin.connectors.sql.model import ReadModel
from tocsin.connectors.sql.wire import as_json_value
from tocsin.health import groups, survey
from tocsin.streams import topics
from tocsin.streams.channels import is_channel_name
from tocsin.streams.errors import Invalid, MissingKey
from tocsin.streams.records.base import SECOND
from tocsin.streams.scheduler import Scheduler


def status(config: LoadedConfig, as_json: AsJson = False) -> None:
    """Show each role's workers and backlog, and why anything waits."""
    kafka, now = config.kafka, wall_time()
    verify(kafka, None)
    roles = [role for role in groups(config) if role != topics.SOURCES]
    with ThreadPoolExecutor(len(roles) + 2) as threads:
        live, projected = threads.submit(survey, config, now), threads.submit(_projected, config)
        found = list(threads.map(lambda it: group_status(kafka, it, _inputs(config, it)), roles))
    sources: list[inspection.SourceStatus] = []
    if config.sources and not config.shadow:
        group, sources = inspection.status(kafka, config.sources)
        found.append(group)
    health = judge(live.result(), projected.result(), now)
    if as_json:
        for group in found:
            more = {"sources": [each._asdict() for each in sources]}
            print_json(_line(group, health) | (more if group.role == topics.SOURCES else {}))
        return
    _print_roles(found, health)
    for each in sources:
        print(
            f"Source {each.source}: {each.matched:,} matched, {each.unmatched:,} unmatched, "
            f"{each.dead_letters:,} set aside"
            + ("" if each.exists else f"; waiting for the topic {each.topic}")
        )
    print_troubles(health.troubles)
    _print_builds(health)


def _inputs(config: Config, role: str) -> Sequence[str]:
    """The topics that a role reads, or none to take those that its group has read."""
    if role == "intake":
        return [topics.LIVE_OUTBOX, topics.OUTBOX] if config.shadow else [topics.OUTBOX]
    if role == "scheduler":
        return Scheduler.inputs
    return topics.lanes(role) if is_channel_name(role) else ()


def _projected(config: Config) -> Projected | str | None:
    """What the read model says or why it cannot, or None if this machine has no way to it."""
    location = config.database_url
    if not config.keys or (isinstance(location, Path) and not location.exists()):
        return None
    try:
        with closing(ReadModel(Database(location), config.vault(), config)) as model:
            kafka = config.kafka
            return ask_read_model(model, kafka.partitions, wall_time(), kafka.common_retention_ms)
    except (Invalid, MissingKey) as error:
        return str(error)


def _line(group: GroupStatus, health: Health) -> dict[str, object]:
    role = group.role
    described = {
        "open_breakers": [each for each in health.breakers if each.channel == role],
        "troubles": [each for each in health.troubles if each.role in ("", role)],
        "waiting": health.waiting.get(role),
        "workers": health.workers.get(role, []),
    }
    return {
        "role": role,
        "members": group.members,
        "backlog": sum(group.backlog.values()),
        "exact": group.exact,
        "by_topic": group.backlog,
        "oldest_seconds": _age_s(group),
        "paused_since": to_second(health.pauses[role]) if role in health.pauses else None,
        **as_json_value(described),
    }


def _print_roles(found: list[GroupStatus], health: Health) -> None:
    table = Table("Role", "Workers", "Backlog", "Oldest", "", box=None)
    for column in table.columns[1:4]:
        column.justify = "right"
    for group in found:
        backlog = f"{'' if group.exact else 'about '}{sum(group.backlog.values()):,}"
        age = f"{_age_s(group):,.1f} s" if group.oldest_at else "-"
        waiting = health.waiting.get(group.role, Waiting())
        counts = {"held on purpose": waiting.held, "awaiting a retry": waiting.retrying}
        notes = [f"{count:,} {words}" for words, count in counts.items() if count]
        if group.role in health.pauses:
            notes.insert(0, f"paused since {to_second(health.pauses[group.role])}")
        table.add_row(group.role, str(group.members), backlog, age, ", ".join(notes))
    Console().print(table)


def _print_builds(health: Health) -> None:
    table = Table("Role", "Workers", "Host", "Release", "Policy", "Templates", box=None)
    table.columns[1].justify = "right"
    for role, members in health.workers.items():
        for (host, build), count in Counter((each.host, each.build) for each in members).items():
            versions = (each or "-" for each in (build.release, build.policy, build.templates))
            table.add_row(role, str(count), host, *versions)
    if table.rows:
        Console(markup=False).print("", table)


def _age_s(group: GroupStatus) -> float:
    return round(max(0, wall_time() - group.oldest_at) / SECOND, 1) if group.oldest_at else 0
