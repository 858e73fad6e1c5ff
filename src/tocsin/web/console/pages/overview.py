"""What is wrong, and how each channel is doing."""

from enum import StrEnum

import msgspec
from fastapi import APIRouter, Request, Response

from tocsin.connectors.channels import registry
from tocsin.connectors.health.surveys import ask_read_model
from tocsin.connectors.health.troubles import Trouble, Waiting, judge
from tocsin.connectors.kafka.builds import Member
from tocsin.connectors.providers.breakers import OpenBreaker
from tocsin.connectors.sql.alerts import MOST_COUNTED, State
from tocsin.connectors.sql.database import DatabaseProblem
from tocsin.connectors.sql.overview import AGES, Attention, Backlog
from tocsin.streams.records.base import DAY, HOUR, MINUTE
from tocsin.streams.records.receipts import Outcome
from tocsin.web.console import charts, surveys
from tocsin.web.console.shared import API, PAGE, Link, answer
from tocsin.web.pages import page
from tocsin.web.services import Wired

router = APIRouter()
LINK = Link("Overview", "/console", 0)


class Period(StrEnum):
    HOURS = "2h"
    DAY = "24h"
    WEEK = "7d"
    MONTH = "30d"


_STEPS = {
    Period.HOURS: (5 * MINUTE, 24),
    Period.DAY: (HOUR, 24),
    Period.WEEK: (6 * HOUR, 28),
    Period.MONTH: (DAY, 30),
}
_CHARTED = (Outcome.DELIVERED, Outcome.SKIPPED, Outcome.UNKNOWN, Outcome.NOT_DELIVERED)


class ChannelHealth(msgspec.Struct):
    paused_at: int | None
    queue: Backlog
    waiting: Waiting
    outcomes: dict[str, list[int]]
    """How many notifications ended in each way, in each step from start_at."""


class Overview(msgspec.Struct):
    at: int
    projected_at: int
    """The time up to which the read model, and so each count, is current."""
    troubles: list[Trouble]
    workers: dict[str, list[Member]]
    start_at: int
    step_ms: int
    age_bands_ms: tuple[int, ...]
    attention: Attention | None
    """Null if the read model cannot be read. The other counts are then zero."""
    firing: int
    """Alerts that nobody has acknowledged. The count stops at 1,001."""
    rejected: int
    channels: dict[str, ChannelHealth]
    open_breakers: list[OpenBreaker]


@router.get("/console", **PAGE)
def overview(request: Request, services: Wired, period: Period = Period.DAY) -> Response:
    health = _health(services, period)
    drawn = {
        name: (charts.stacked(each.outcomes), charts.stacked({"pending": each.queue.by_age}))
        for name, each in health.channels.items()
    }
    values = {"health": health, "charts": drawn, "period": period, "periods": Period}
    return page(request, "console/overview.html.j2", 200, most=MOST_COUNTED, **values)


@router.get(f"{API}/overview")
def get_overview(services: Wired, period: Period = Period.DAY) -> Response:
    """What is wrong, what awaits an operator, each channel's queue and outcomes, and workers."""
    return answer(_health(services, period))


def _health(services: Wired, period: Period) -> Overview:
    live = surveys.latest(services)
    now, (step_ms, steps), overview = services.now(), _STEPS[period], services.model.overview
    start = now - now % step_ms - (steps - 1) * step_ms
    try:
        retention_ms = services.config.kafka.common_retention_ms
        known = ask_read_model(services.model, services.env.partitions, now, retention_ms)
        queues, outcomes = overview.queues(now), overview.outcomes(start, step_ms, steps)
        attention, firing = overview.attention(), services.model.alerts.count(State.FIRING)
        health, as_of = judge(live, known, now), known.as_of
    except DatabaseProblem as error:
        health, as_of = judge(live, str(error), now), 0
        queues, outcomes, attention, firing = {}, {}, None, 0
    pauses = health.pauses
    shown = {*services.config.channels, *queues, *pauses, *outcomes} - {""}
    channels = {
        channel: ChannelHealth(
            pauses.get(channel),
            queues.get(channel, Backlog()),
            health.waiting.get(channel, Waiting()),
            {each: outcomes.get(channel, {}).get(each, [0] * steps) for each in _CHARTED},
        )
        for channel in dict.fromkeys((*registry.channels(), *sorted(shown)))
        if channel in shown
    }
    rejected = sum(outcomes.get("", {}).get(Outcome.REJECTED, ()))
    state, totals = (as_of, health.troubles, health.workers), (attention, firing, rejected)
    return Overview(now, *state, start, step_ms, AGES, *totals, channels, health.breakers)
