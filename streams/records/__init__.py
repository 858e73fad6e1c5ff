"""Every value that is written to a topic or a table."""

from collections.abc import Iterator
from importlib import import_module
from pkgutil import iter_modules
from typing import get_args

from tocsin.streams.records.base import Expiring, Record

TYPES: dict[str, type] = {
    name: kind
    for module in (import_module(f"{__name__}.{each.name}") for each in iter_modules(__path__))
    for name, kind in vars(module).items()
    if isinstance(kind, type) and kind.__module__ == module.__name__
}
"""Every class in this package, by name."""

_ALSO_ALONE = {
    *("EraseRecipient", "Subscribe", "Silence", "Suppress", "UnsubscribeToken"),
    *("Intent", "Withdrawal", "Job", "KnownBatch", "KnownAttempt", "Suppression"),
    *("RenderReceipt", "AttemptReceipt", "CommandReceipt", "Unsettled", "Settled"),
    *("Tenant", "FanOut", "KnownToken"),
}
"""The records that are written on their own as well as inside another."""


def _within(annotation: object) -> Iterator[object]:
    yield annotation
    for part in get_args(annotation):
        yield from _within(part)


_ALL = [kind for kind in TYPES.values() if issubclass(kind, Record)]
_FIELDS = (field for kind in _ALL for field in kind.__annotations__.values())
_NESTED = [Record, Expiring, *(part for field in _FIELDS for part in _within(field))]

RECORDS = tuple(kind for kind in _ALL if kind not in _NESTED or kind.__name__ in _ALSO_ALONE)
"""The records that are written on their own, and so have a file in avro/."""
