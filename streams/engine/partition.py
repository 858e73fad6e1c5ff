"""Runs a role on one partition: inputs and timers in, one atomic set of changes out.

The Kafka runtime and the in-memory driver both drive this class, in the same way:

    tx = partition.begin(reading)
    partition.feed(tx, entry)     # any number of times, while not tx.full
    partition.fire(tx)
    changes = partition.end(tx)   # commit them, then apply the writes to the store

Once a transaction has begun, its changes must be committed or the Partition thrown away.
"""

from collections.abc import Callable
from typing import Generic, NamedTuple, Protocol, TypeVar, cast, runtime_checkable

from msgspec import Struct
from msgspec.structs import replace

from tocsin.streams import topics
from tocsin.streams.engine.clock import Reading, observe
from tocsin.streams.engine.indexes import BY_EXPIRY, Writes, expiring_at, parse_expiry
from tocsin.streams.engine.linger import Paced
from tocsin.streams.engine.overlay import Overlay
from tocsin.streams.engine.ports import Store
from tocsin.streams.engine.tables import sortable
from tocsin.streams.engine.timers import TIMERS, Timer
from tocsin.streams.engine.transaction import CHUNK, Environment, Output, Transaction
from tocsin.streams.errors import (
    BadRecord,
    NewerInput,
    NewerSchema,
    Replayable,
    TooManyDeadLetters,
)
from tocsin.streams.records.base import DAY, HOUR, Priority, Record
from tocsin.streams.records.system import Checkpoint, DeadLetter, Observation
from tocsin.streams.requests import operator_alerts

CHECKPOINT = b"checkpoint\0"
FORMAT = 2
LARGEST_DEAD_LETTER = 768 * 1024  # leaves room for the rest in a Kafka record of default size

Effect = TypeVar("Effect")
Effect_co = TypeVar("Effect_co", covariant=True)
Handler = Callable[[Transaction, str, Record], Effect | None]


class Role(Protocol[Effect_co]):
    """A stage's decisions. Everything that they remember is in the transaction's state."""

    @property
    def name(self) -> str: ...

    @property
    def inputs(self) -> tuple[str, ...]:
        """The topics that it reads. Where several have records, the earlier are read first."""

    @property
    def urgent_input(self) -> str:
        """The input that can call work off. An overdue timer waits until it has been read."""

    def handle(self, tx: Transaction, topic: str, record: Record) -> Effect_co | None:
        """Returns what must be done outside Kafka after the commit, if anything."""

    def wake(self, tx: Transaction, timer: Timer) -> None: ...


@runtime_checkable
class Upgrading(Protocol):
    """A role that has work to do on state from an earlier format."""

    def upgrade(self, tx: Transaction) -> None:
        """Called once, in the first transaction. It sets timers for whatever takes long."""


class Entry(Struct, gc=False):
    """A record as it was fetched."""

    topic: str
    offset: int
    key: bytes | None
    value: bytes | None
    unawaited: bool = False
    """Its producer says that nobody is waiting for the answer."""
    record: Record | None = None
    """The value, if it has been decoded already."""


class Changes(NamedTuple):
    writes: Writes
    """State, including the input offsets. No key starts with a zero byte."""
    outputs: list[Output]


class Tolerance(NamedTuple):
    """How much bad input a partition sets aside before it stops."""

    dead_letters_per_hour: int = 1000
    abandoned_schemas: frozenset[str] = frozenset()
    """Fingerprints that no release will ever read, so that waiting for them is pointless."""


class Partition(Generic[Effect]):
    """One role on one partition. `Effect` is work for outside Kafka, such as a message to send."""

    def __init__(
        self, role: Role[Effect], number: int, env: Environment, store: Store, tolerance: Tolerance
    ) -> None:
        self.role = role
        self.number = number
        self._env = env
        self._store = store
        self._tolerance = tolerance
        stored = store.get(CHECKPOINT)
        self._checkpoint = (
            cast(Checkpoint, env.codec.decode(stored)) if stored else Checkpoint({}, format=FORMAT)
        )
        # No timer sorts before these. A scan from here skips RocksDB's tombstones of fired ones.
        self._first_timers: dict[str, bytes] = {}
        for lane in Priority:
            for key, _ in store.scan(TIMERS.key((lane,)), _after_timers(lane), 1):
                self._first_timers[lane] = key
        self._sweep_from = BY_EXPIRY  # likewise, while a sweep is under way

    @property
    def offsets(self) -> dict[str, int]:
        """The next offset of each input read so far. A caller may move one past a marker."""
        return self._checkpoint.offsets

    @property
    def observation(self) -> Observation | None:
        """The last accepted observation."""
        return self._checkpoint.observation

    def next_deadline(self) -> int | None:
        """No timer is due before this. It may be early, if that timer was cancelled."""
        if self._checkpoint.format < FORMAT:
            return 1
        deadlines = [Timer.parse(key).deadline for key in self._first_timers.values()]
        if self._checkpoint.sweep_at:
            deadlines.append(self._checkpoint.sweep_at)
        return min(deadlines, default=None)

    def next_urgent_deadline(self) -> int | None:
        """As `next_deadline`, for the urgent lane alone."""
        first = self._first_timers.get(Priority.URGENT)
        return Timer.parse(first).deadline if first else None

    def waiting_since(self, entry: Entry, now: int) -> int | None:
        """What a Paced role says of an entry. One that cannot be read does not wait."""
        try:
            record = entry.record = self._env.codec.decode(entry.value or b"")
        except (BadRecord, NewerSchema):
            return None
        return cast(Paced, self.role).waiting_since(entry.topic, record, entry.unawaited, now)

    def begin(self, reading: Reading, store: Store | None = None) -> Transaction:
        """Starts a transaction. `store`, if given, is another view of the partition's own."""
        checkpoint = self._checkpoint
        domain = f"{self.role.name}/{self.number}"
        observation = checkpoint.observation = observe(domain, checkpoint.observation, reading)
        tomorrow = observation.at + DAY
        checkpoint.sweep_at = min(checkpoint.sweep_at or tomorrow, tomorrow)
        state = Overlay(self._store if store is None else store, self._env.codec)
        tx = Transaction(self._env, self.number, state, checkpoint, observation, reading)
        tx.first_timers = self._first_timers
        if checkpoint.format < FORMAT:
            checkpoint.format = FORMAT
            if isinstance(self.role, Upgrading):
                self.role.upgrade(tx)
        if not reading.trusted and not checkpoint.clock_in_doubt:
            operator_alerts.clocks_disagree(tx)
        checkpoint.clock_in_doubt = not reading.trusted
        return tx

    def feed(
        self, tx: Transaction, entry: Entry, handle: Handler[Effect] | None = None
    ) -> Effect | None:
        """Gives one record to `handle` or else the role, dead-letters a bad one, and moves on.

        After NewerInput, or whatever else a handler raises before it has written anything, the
        record is still unread and the transaction can still be committed. After any other
        exception, TooManyDeadLetters among them, it must not be.
        """
        effect = None
        value = entry.value or b""
        try:
            try:
                record = entry.record or self._env.codec.decode(value)
            except NewerSchema as error:
                raise NewerInput(error.fingerprint) from None
            tx.state.note_encoding(record, value)
            effect = (handle or self.role.handle)(tx, entry.topic, record)
        except (BadRecord, NewerInput) as error:
            abandoned = self._tolerance.abandoned_schemas
            if isinstance(error, NewerInput) and error.fingerprint not in abandoned:
                raise
            self._dead_letter(tx, entry, str(error))
        except Replayable as error:
            self._set_aside(tx, replace(entry, value=error.value), str(error))
        tx.weigh(len(value))
        self._checkpoint.offsets[entry.topic] = entry.offset + 1
        return effect

    def skip_gap(self, tx: Transaction, topic: str, resume_at: int) -> None:
        """Writes a dead letter saying that an input's records before `resume_at` were lost."""
        first = self.offsets.get(topic, 0)
        cause = f"offsets {first} to {resume_at - 1} were lost to retention"
        self._dead_letter(tx, Entry(topic, first, None, None), cause)
        self.offsets[topic] = resume_at

    def fire(self, tx: Transaction, until: int | None = None, most: int = CHUNK) -> bool:
        """Wakes the role for due timers, urgent lane first, and for at most `most` of a lane.

        Timers later than `until` wait. Timers have room of their own in the transaction, so a
        steady flow of input cannot starve them. Returns True if more are due and would fit.
        """
        tx.make_room()
        now = tx.observation.at if until is None else min(until, tx.observation.at)
        for lane in Priority:
            if self._fire_lane(tx, lane, now, most) == most or tx.full:
                return not tx.full
        if 0 < self._checkpoint.sweep_at <= now:
            self._sweep(tx)
            return False
        return any(Timer.parse(key).deadline <= now for key in self._first_timers.values())

    def end(self, tx: Transaction) -> Changes:
        tx.state.put(CHECKPOINT, self._checkpoint, scanned=False)
        return Changes(tx.state.changes(), tx.outputs)

    def _fire_lane(self, tx: Transaction, lane: Priority, now: int, most: int) -> int:
        """Returns how many timers it went through."""
        first = self._first_timers.get(lane)
        if first is None or Timer.parse(first).deadline > now:
            return 0
        due = tx.state.scan(first, TIMERS.key((lane, sortable(now + 1))), most)
        for key, _ in due:
            if tx.state.get(key) is not None:  # an earlier timer may have cancelled it
                tx.state.delete(key)
                self.role.wake(tx, Timer.parse(key))
                if tx.full:
                    break
        for key, _ in tx.state.scan(self._first_timers.pop(lane), _after_timers(lane), 1):
            self._first_timers[lane] = key
        return len(due)

    def _sweep(self, tx: Transaction) -> None:
        """Deletes a chunk of what is forgotten. A partition is swept at most once a day."""
        now, due = tx.observation.at, expiring_at(tx.observation.at + 1)
        entries = tx.state.scan(self._sweep_from, due, CHUNK)
        for entry, _ in entries:
            tx.state.delete(parse_expiry(entry)[1])
        if len(entries) == CHUNK:
            self._sweep_from = entries[-1][0]
            return
        self._sweep_from, self._checkpoint.sweep_at = BY_EXPIRY, 0
        for entry, _ in tx.state.scan(due, BY_EXPIRY + b"\xff", 1):
            self._checkpoint.sweep_at = max(parse_expiry(entry)[0], now + DAY)

    def _dead_letter(self, tx: Transaction, entry: Entry, cause: str) -> None:
        checkpoint, name = self._checkpoint, self.role.name
        if tx.now - checkpoint.dead_letters_since >= HOUR:
            checkpoint.dead_letters, checkpoint.dead_letters_since = 0, tx.now
        checkpoint.dead_letters += 1
        if checkpoint.dead_letters > self._tolerance.dead_letters_per_hour:
            raise TooManyDeadLetters(
                f"{name} partition {self.number} met more than "
                f"{self._tolerance.dead_letters_per_hour} bad records in an hour; the last, at "
                f"{entry.topic} offset {entry.offset}: {cause}"
            )
        self._set_aside(tx, entry, cause)

    def _set_aside(self, tx: Transaction, entry: Entry, cause: str) -> None:
        name = self.role.name
        key, value = entry.key or b"", entry.value or b""
        fits = len(key) + len(value) <= LARGEST_DEAD_LETTER
        sealed = (tx.vault.seal(key), tx.vault.seal(value)) if fits else (b"", b"")
        letter = DeadLetter(name, entry.topic, self.number, entry.offset, cause, tx.now, *sealed)
        tx.emit(topics.DEAD_LETTERS, name, letter)


def _after_timers(lane: Priority) -> bytes:
    return TIMERS.key((lane,)) + b"\xff"
