"""Writes a client's batches to the outbox topic, from a bounded queue, in short transactions."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from confluent_kafka import KafkaError, KafkaException, Producer

from tocsin.connectors.kafka.admin import explain
from tocsin.connectors.kafka.cluster import KafkaProblem, KafkaSettings
from tocsin.streams import topics
from tocsin.streams.engine.linger import ClientLinger

QUEUE_RECORDS = 10_000
QUEUE_BYTES = 8 * 1024 * 1024
TRANSACTION_TIMEOUT_MS = 10_000
COMMIT_S = 8.0
"""How long a transaction may take, over all its attempts."""
UNAWAITED = ("unawaited", b"")
"""The header that lets a busy intake take its time over a record."""
_SOONER_S = 0.001  # a record that is due less than this before the others does not wake the thread
_WORTH_A_COMMIT = 1000
_ATTEMPTS = 3

Headers = list[tuple[str, str | bytes | None]]


class Outgoing(NamedTuple):
    ticket: bytes
    """Names the record if it fails."""
    partition: int
    key: bytes
    value: bytes


class Publisher:
    """Commits records in the order of `put`, from a thread of its own.

    A lone record goes at once, and so does the queue whenever somebody waits for it.
    When a transaction fails, so does everything queued behind it: `on_failure` gets them all,
    before any `flush` returns. The next record starts afresh.
    """

    def __init__(
        self,
        kafka: KafkaSettings,
        client_id: str,
        on_failure: Callable[[list[Outgoing], KafkaProblem], None],
    ) -> None:
        self._kafka = kafka
        self._topic = kafka.topic(topics.OUTBOX)
        self._transactional_id = kafka.topic(f"client.{client_id}")
        self._on_failure = on_failure
        try:
            self._producer: Producer | None = self._connect(time.monotonic() + COMMIT_S)
        except KafkaException as failure:
            raise explain(kafka, f"write to {self._topic}", failure.args[0]) from None
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._queue: list[Outgoing] = []
        self._queued_bytes = 0
        self._taken = self._settled = 0
        self._awaited_to = 0  # how many of the records ever put may have somebody waiting
        self._flushed_to = 0
        self._linger = ClientLinger()
        self._due_at = math.inf
        self._closed = False
        self._thread = threading.Thread(target=self._run, name="tocsin-publisher", daemon=True)
        self._thread.start()

    @property
    def full(self) -> bool:
        return len(self._queue) >= QUEUE_RECORDS or self._queued_bytes >= QUEUE_BYTES

    def wait_for_room(self) -> None:
        """Blocks while the queue is full, which lasts no longer than the current transaction."""
        with self._changed:
            self._changed.wait_for(lambda: not self.full)

    def put(self, record: Outgoing, *, ordinary: bool = False) -> None:
        """Queues a record without blocking. To bound the queue, wait while it is `full`."""
        with self._lock:
            if self._closed:
                raise RuntimeError("the outbox is closed")
            due_at = time.monotonic() + self._linger.wait_ms(ordinary, time.time() * 1000) / 1000
            self._queue.append(record)
            self._queued_bytes += len(record.value)
            self._taken += 1
            if (
                due_at < self._due_at - _SOONER_S
                or len(self._queue) == _WORTH_A_COMMIT
                or self.full
            ):
                self._due_at = min(due_at, self._due_at)
                self._changed.notify_all()

    def hurry(self) -> None:
        """Says that somebody is waiting for the answers to what has been put so far."""
        with self._lock:
            if self._queue and not self._awaited:
                self._changed.notify_all()
            self._awaited_to = self._taken

    def flush(self) -> None:
        """Returns once each record put so far has been committed or has failed."""
        with self._changed:
            taken = self._flushed_to = self._taken
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._settled >= taken)

    def close(self) -> None:
        """Flushes, and takes no more."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join()
        self._producer = None

    @property
    def _awaited(self) -> bool:
        return self._awaited_to > self._taken - len(self._queue)

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue or self._closed)
                while not self._is_wanted() and (left_s := self._due_at - time.monotonic()) > 0:
                    self._changed.wait(left_s)
                headers: Headers = [] if self._awaited or self._closed else [UNAWAITED]
                if not (records := self._drain()):
                    return
            try:
                self._publish(records, headers)
            except KafkaProblem as failure:
                records += self._drain()
                self._on_failure(records, failure)
            with self._changed:
                self._settled += len(records)
                self._changed.notify_all()

    def _is_wanted(self) -> bool:
        wanted = self._awaited or self._closed or self._flushed_to > self._settled
        return wanted or self.full or len(self._queue) >= _WORTH_A_COMMIT

    def _drain(self) -> list[Outgoing]:
        with self._changed:
            records, self._queue, self._queued_bytes = self._queue, [], 0
            self._due_at = math.inf
            self._changed.notify_all()
            return records

    def _publish(self, records: list[Outgoing], headers: Headers) -> None:
        deadline = time.monotonic() + COMMIT_S
        for _ in range(_ATTEMPTS):
            try:
                if self._producer is None:
                    self._producer = self._connect(deadline)
                self._commit(self._producer, records, headers, deadline)
                return
            except KafkaException as failure:
                error: KafkaError = failure.args[0]
                self._discard_producer()
                if not _left(deadline):
                    break
        raise explain(self._kafka, f"write to {self._topic}", error)

    def _commit(
        self, producer: Producer, records: list[Outgoing], headers: Headers, deadline: float
    ) -> None:
        producer.begin_transaction()
        for _, partition, key, value in records:
            producer.produce(self._topic, value, key, partition=partition, headers=headers)
        producer.commit_transaction(_left(deadline))

    def _connect(self, deadline: float) -> Producer:
        """Opens a producer, which also settles any transaction that the last one left open."""
        producer = Producer(
            self._kafka.client(
                {
                    "transactional.id": self._transactional_id,
                    "transaction.timeout.ms": TRANSACTION_TIMEOUT_MS,
                    "allow.auto.create.topics": False,
                    "retry.backoff.ms": 10,
                    "compression.type": "zstd",
                    "compression.level": 1,
                    "linger.ms": 20,  # a commit does not wait for it
                    "reconnect.backoff.max.ms": 1000,
                }
            )
        )
        # Without metadata at hand, librdkafka leaves the next steps to its slow timers.
        producer.list_topics(self._topic, timeout=_left(deadline))
        producer.init_transactions(_left(deadline))
        return producer

    def _discard_producer(self) -> None:
        """Drops the producer. A new one recovers from any error, even an expired id."""
        if self._producer is not None:
            with suppress(KafkaException):
                self._producer.abort_transaction(0.5)
            self._producer.purge(blocking=False)
            self._producer = None


def _left(deadline: float) -> float:
    return max(0.0, deadline - time.monotonic())
