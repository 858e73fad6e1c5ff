"""Gives each row of a backup its place among the new partitions, or says why it has none.

Every table and topic is named here, and a test fails for one that is not.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import reduce
from heapq import merge
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple, cast

from msgspec.structs import replace

from tocsin.streams import topics
from tocsin.streams.backup.cut import INTAKE, SCHEDULER, SENDERS_WORK
from tocsin.streams.backup.replaying import Replay
from tocsin.streams.backup.scratch import parts, rows, table_of
from tocsin.streams.commands.grammar import message_subject, review_subject
from tocsin.streams.engine.indexes import EXPIRING
from tocsin.streams.engine.tables import Key
from tocsin.streams.engine.timers import Timer
from tocsin.streams.engine.transaction import Environment, Output
from tocsin.streams.errors import Invalid
from tocsin.streams.intake import moved
from tocsin.streams.receipts import unreached
from tocsin.streams.records import job_ids
from tocsin.streams.records.base import NEVER
from tocsin.streams.records.jobs import RecipientKey
from tocsin.streams.records.journal import Broadcast
from tocsin.streams.records.stored import Moved, Withdrawn
from tocsin.streams.requests.limits import recipient_subject, tenant_subject
from tocsin.streams.scheduler.eligibility import WITHDRAWN
from tocsin.streams.scheduler.unresolved import KEPT


class Row(NamedTuple):
    topic: str
    key: bytes
    parts: Key
    """The key's, after its table."""
    copies: dict[int, bytes]
    """By old partition."""
    number: int
    """The old partition whose copy is remembered longest."""

    @property
    def value(self) -> bytes:
        return self.copies[self.number]

    def to(self, number: int, value: bytes | None = None) -> Output:
        return Output(self.topic, number, self.key, self.value if value is None else value)


class Move:
    def __init__(self, old: Replay, new: Environment, now: int) -> None:
        self.old, self.new, self._now = old, new, now
        self.home, self.encode = new.partition_of, new.codec.encode
        self.decode: Callable[[bytes], Any] = new.codec.decode
        self.heirs: defaultdict[int, set[int]] = defaultdict(set)
        """For each old partition, the new ones of its subjects that have had several batches."""

    def outputs(self, topic: str) -> Iterator[Output]:
        """All that follows from the rows of a changelog."""
        # Subjects go first, since they show where batches belong.
        for table in sorted(tables(self.old, topic), key=lambda name: name != "~subject"):
            if rule := CARRIED.get(table):
                for row in self.rows(topic, f"{table}\0".encode()):
                    yield from rule(self, row)

    def rows(self, topic: str, prefix: bytes) -> Iterator[Row]:
        """Each key once, with all of its copies that are not yet forgotten."""

        def numbered(number: int) -> Iterator[tuple[bytes, int, bytes]]:
            return (
                (key, number, row) for key, row in rows(self.old.scratch(topic, number), prefix)
            )

        forget_at = self.new.codec.forget_at if prefix.startswith(EXPIRING) else lambda _: NEVER
        for key, found in groupby(merge(*map(numbered, self.old.numbers)), itemgetter(0)):
            if copies := {number: row for _, number, row in found if forget_at(row) > self._now}:
                longest = max(copies, key=lambda number: forget_at(copies[number]))
                yield Row(topic, key, parts(key)[1:], copies, longest)


Rule = Callable[[Move, Row], Iterable[Output]]


def tables(replay: Replay, topic: str) -> set[str]:
    """The tables that have rows in a changelog. Raises Invalid for one that is not named here."""
    found = set()
    for number in replay.numbers:
        start = b"\1"
        while first := replay.scratch(topic, number).scan(start, b"\xff", 1):
            found.add(name := table_of(first[0][0]))
            start = f"{name}\1".encode()
    if unknown := sorted(found - CARRIED.keys() - LEFT_OUT.keys()):
        raise Invalid(f"only a newer release can restore this backup's table {unknown[0]}")
    return found


def _by(index: int, subject: Callable[[str], str] = str) -> Rule:
    """The rule for a row whose key has its recipient or subject at this index."""
    return lambda move, row: [row.to(move.home(subject(row.parts[index])))]


def _everywhere(move: Move, row: Row) -> Iterable[Output]:
    return map(row.to, range(move.new.partitions))


def _subject_of(scope: str) -> str:
    return scope.partition("\x1f")[0]


def _profile(move: Move, row: Row) -> Iterator[Output]:
    (ref,), profile = row.parts, move.decode(row.value)
    yield row.to(move.home(recipient_subject(profile.id)))
    key = move.encode(RecipientKey(ref, profile.key, profile.since))
    for number in range(move.new.partitions) if profile.has_acted else [move.home(profile.id)]:
        yield Output(topics.KEYS, number, ref.encode(), key)


def _subject(move: Move, row: Row) -> Iterator[Output]:
    subject, home = move.decode(row.value), move.home(row.parts[0])
    if subject.version > 1:
        move.heirs[row.number].add(home)
    if subject.last:
        subject.last.changed = ()  # those partitions have applied it, and may no longer exist
    yield row.to(home, move.encode(subject))


def _batch(move: Move, row: Row) -> Iterable[Output]:
    """A batch does not name its subject, so it goes wherever that may have gone."""
    value = move.encode(replace(move.decode(row.value), changed=()))
    return (row.to(n, value) for n in {n for old in row.copies for n in move.heirs[old]})


def _token(move: Move, row: Row) -> Iterator[Output]:
    """A token goes to the partition that its link leads to, and names its person's new one."""
    token = move.decode(row.value)
    named, home = (row.number if each < 0 else each for each in (token.named, token.home))
    asked_at, profile = named % move.new.partitions, move.old.profile(home, token.recipient_ref)
    home = move.home(recipient_subject(profile.id)) if profile else asked_at
    yield row.to(asked_at, move.encode(replace(token, named=named, home=home)))


def _review(move: Move, row: Row) -> Iterator[Output]:
    yield row.to(home := move.home(review_subject(row.parts[0])))
    yield Output(topics.REVIEWS, home, "/".join(row.parts).encode(), row.value)


def _message_home(move: Move, row: Row, job_id: str) -> int:
    """A message that awaits an operator goes with its recipient, whom only its members name."""
    prefix = KEPT.key((job_id,))
    ((_, member),) = move.old.scratch(SCHEDULER, row.number).scan(prefix, prefix + b"\xff", 1)
    return move.home(move.decode(member).recipient)


def _message(move: Move, row: Row) -> Iterator[Output]:
    (id,), notice = row.parts, move.decode(row.value).notice
    yield row.to(home := _message_home(move, row, id))
    yield Output(topics.DECISION_RECEIPTS, home, id.encode(), move.encode(notice))
    if home != job_ids.partition_of(id) % move.new.partitions:
        asked_at, signpost = move.home(message_subject(id)), move.encode(Moved(NEVER, home))
        yield Output(INTAKE, asked_at, moved.MOVED.key((id,)), signpost)


def _withdrawn(move: Move, row: Row) -> Iterator[Output]:
    """A subject's row is needed on every partition, or else wherever it has a person's."""
    scope, recipient = row.parts
    if not recipient:
        if (merged := reduce(_both, map(move.decode, row.copies.values()))).sequences:
            yield from (row.to(n, move.encode(merged)) for n in range(move.new.partitions))
        return
    yield row.to(home := move.home(recipient))
    for everyone in move.rows(row.topic, WITHDRAWN.key((scope, ""))):
        if not any(move.decode(each).sequences for each in everyone.copies.values()):
            yield everyone.to(home)


def _both(one: Withdrawn, other: Withdrawn) -> Withdrawn:
    for kind, sequence in other.sequences.items():
        one.sequences[kind] = max(sequence, one.sequences.get(kind, 0))
    resolutions = filter(None, (one.resolution, other.resolution))
    one.resolution = max(resolutions, key=lambda each: each.sequence, default=None)
    one.forget_at = max(one.forget_at, other.forget_at)
    return one


def _broadcast(move: Move, row: Row) -> Iterator[Output]:
    """One that is not yet due is divided afresh, and written to the journals."""
    copies = [cast(Broadcast, move.decode(each)) for each in row.copies.values()]
    share, count = sum(each.intent.share for each in copies), move.new.partitions
    excluded = defaultdict(list)
    for recipient in (id for each in copies for id in each.excluded):
        excluded[move.home(recipient)].append(recipient)
    for number in range(count):
        intent = replace(copies[0].intent, share=unreached.part(share, count, number))
        part = replace(copies[0], intent=intent, excluded=tuple(excluded[number]))
        lane = topics.JOURNAL[intent.terms.lane]
        yield Output(lane, number, intent.id.encode(), move.encode(part))


def _timer(move: Move, row: Row) -> Iterable[Output]:
    timer = Timer.parse(row.key)
    find = TIMERS[timer.purpose]
    return [row.to(find(move, row, timer.about[0]))] if find else []


TIMERS: dict[str, Callable[[Move, Row, str], int] | None] = {
    "escalate": lambda move, _, scope: move.home(_subject_of(scope)),
    "warn reviewers": lambda move, _, packet: move.home(review_subject(packet)),
    "forget packet": lambda move, _, packet: move.home(review_subject(packet)),
    "effect": _message_home,
    **dict.fromkeys(("window", "expiry", "watch", "broadcast")),
}
"""By purpose, where a timer goes. The new journal sets the others again. A task's have fired."""

CARRIED: dict[str, Rule] = {
    "timer": _timer,
    "tenant": lambda move, row: (
        _by(0, tenant_subject)(move, row) if row.topic == INTAKE else _everywhere(move, row)
    ),
    # Intake.
    "profile": _profile,
    "~subject": _subject,
    "~batch": _batch,
    "~token": _token,
    "chain": _by(0, _subject_of),
    **dict.fromkeys(("packet", "draft", "lesson"), _review),
    "in force": _everywhere,
    # The schedulers.
    **dict.fromkeys(("recipient", "subscription", "~budget"), _by(0)),
    **dict.fromkeys(("address", "subscriber", "~told", "~cleared", "~quarantined"), _by(1)),
    **dict.fromkeys(("suppressed", "~silence", "~silenced"), _everywhere),
    "~withdrawn": _withdrawn,
    "broadcast": _broadcast,
    "effect": _message,
    "kept": lambda move, row: [row.to(_message_home(move, row, row.parts[0]))],
    "unsettled": lambda move, row: [row.to(_message_home(move, row, row.parts[1]))],
    "~disposed": lambda move, row: [
        row.to(job_ids.partition_of(row.parts[0]) % move.new.partitions)
    ],
    # These are few, and have only a digest to go by.
    **dict.fromkeys(("~erased", "~taken", "~signed-out"), _everywhere),
}
"""By table, where a row goes."""

_LEFT_OUT = {
    "made afresh": "checkpoint, ~moved, paused, key",
    "`holding` empties the windows": (
        "window, member, slot, resume, ~silenced window, ~doubt, ~actor, \0subject"
    ),
    "`replaying` finishes the tasks": "fan-out, resolving, withdrawing, leaving, about, left over",
    "its key is a sequence, which is unique only in its old partition": "~tally",
    "its key does not show its person, and a subject can start another": "~thread",
    "a sender's work, whose intents the schedulers still hold": ", ".join(SENDERS_WORK),
}
LEFT_OUT = {table: why for why, names in _LEFT_OUT.items() for table in names.split(", ")}
"""By table, why its rows are not carried."""

TOPICS_LEFT_OUT = {
    topics.INSTALLATION: "made afresh",
    topics.KEYS: "made from the profiles",
    topics.REVIEWS: "made from intake's rows",
    topics.VERDICTS: "nobody waits for them",
    **dict.fromkeys((topics.DEAD_LETTERS, topics.SOURCE_REPLAYS), "they name old offsets"),
    **dict.fromkeys(
        (
            topics.EVENTS,
            topics.PROVIDERS,
            topics.INTENT_RECEIPTS,
            topics.RENDER_RECEIPTS,
            topics.DELIVERY_RECEIPTS,
            topics.DECISION_RECEIPTS,
        ),
        "history",
    ),
}
"""The topics that `cut` does not copy, and why."""
