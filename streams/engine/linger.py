"""Decides how long ordinary work waits, so that more of it shares one commit."""

from typing import Protocol, runtime_checkable

from tocsin.streams.records.base import SECOND, Record

PERIOD_MS = 2 * SECOND
"""Under load, a partition commits its ordinary work this often."""
FREE_PER_S = 4
"""A role that commits less often than this is not under load."""
MOST_FREE = 32
"""After a rest, this many commits go at once, so that a short flurry never waits."""
CLIENT_PERIOD_MS, CLIENT_URGENT_PERIOD_MS = 250, 50
"""Under load, a client commits this often: its ordinary batches, and any that may be urgent."""
_CLIENT_LEAD_MS = 40  # the time for its commit to reach intake before a period ends there
_GLANCE_MS = 1  # lets a caller who is about to wait say so


@runtime_checkable
class Paced(Protocol):
    """A role whose ordinary work may linger. Any other commits as soon as it has work."""

    linger_offset_ms: int
    """How long after intake's its periods end. That is the time for intake's output to arrive."""

    def waiting_since(self, topic: str, record: Record, unawaited: bool, now: int) -> int | None:
        """When an input's wait began, or None if it must not wait."""


class Linger:
    """Lets a role commit at once while it is quiet, and once a period while it is under load.

    A commit costs far more than the decisions in it. The periods follow the wall clock, so every
    partition and worker of a role commits together, and the next role soon afterwards. A
    notification therefore waits for one period in all, and not for one at each stage.
    """

    def __init__(self, offset_ms: int) -> None:
        self._offset_ms = offset_ms
        self._free = float(MOST_FREE)
        self._counted_at = 0

    def is_under_load(self, now: int) -> bool:
        return self._free_at(now) < 1

    def ends_at(self, since: int) -> int:
        """When to commit work that has waited since then, if the role is under load."""
        return since + (self._offset_ms - since) % PERIOD_MS

    def committed(self, now: int) -> None:
        # The debt lasts for a period, so that steady traffic gets no extra commits between two.
        self._free = max(self._free_at(now) - 1, -FREE_PER_S * PERIOD_MS / SECOND)
        self._counted_at = now

    def _free_at(self, now: int) -> float:
        return min(self._free + abs(now - self._counted_at) * FREE_PER_S / SECOND, MOST_FREE)


class ClientLinger:
    """The same for a client, whose periods end just before intake's do."""

    def __init__(self) -> None:
        self._last_at: dict[int, float] = {}  # by period

    def wait_ms(self, ordinary: bool, now: float) -> float:
        """How long a batch that is submitted now may wait, unless its caller does too."""
        period = CLIENT_PERIOD_MS if ordinary else CLIENT_URGENT_PERIOD_MS
        gap, self._last_at[period] = abs(now - self._last_at.get(period, 0)), now
        # Any slower, and lingering would delay each batch without saving a transaction.
        return _GLANCE_MS + (-(now + _CLIENT_LEAD_MS) % period if gap < period / 2 else 0)
