"""Fills the buffers of a worker's partitions, with one fetch under way to each broker."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED, PartitionRecords
from aiokafka.errors import (
    KafkaError,
    OffsetOutOfRangeError,
    TopicAuthorizationFailedError,
    for_code,
)
from aiokafka.record import MemoryRecords

from tocsin.connectors.kafka.cluster import KafkaSettings
from tocsin.connectors.kafka.fetch_session import Answer, FetchSession
from tocsin.connectors.kafka.framing import unframe
from tocsin.connectors.kafka.publisher import UNAWAITED
from tocsin.streams.engine.partition import Entry
from tocsin.topologies.runtime.fetch_buffer import WORTH_A_COMMIT, FetchBuffer, Fetched

log = logging.getLogger("tocsin.worker")

# A broker answers a fetch as soon as it has records. But a partition that is resumed must wait
# for the fetch under way, so fetches are kept short while any is paused.
_IDLE_FETCH_MS, _SHORT_FETCH_MS = 1000, 100
_RETRY_S = 0.1
_ROUTE_EVERY_S = 5.0
_REPLICA_FOR_S = 60.0
"""Then the leader is asked again, since only it knows whether that replica still keeps up."""


class _Input:
    """One topic's partition: where it is fetched from, and how far."""

    def __init__(self, topic: str, wake: Callable[[], None], resumed: Callable[[], None]) -> None:
        self.buffer = FetchBuffer(topic, self, wake)
        self.offset = 0
        self.paused = True
        self.broker: int | None = None
        self.replica, self.replica_until = 0, 0.0
        self.error_code = 0  # in its last answer
        self._resumed = resumed

    def pause(self) -> None:
        self.paused = True

    def resume(self) -> None:
        self.paused = False
        self._resumed()

    def seek(self, offset: int) -> None:
        self.offset = offset


class Fetcher:
    """Gives each buffer every committed record once and in order, while brokers come and go."""

    def __init__(self, kafka: KafkaSettings, client: AIOKafkaClient) -> None:
        self._kafka, self._client = kafka, client
        self._rack: str = kafka.aiokafka_client().get("client_rack", "")
        self._assigned = 0
        self._inputs: dict[TopicPartition, _Input] = {}
        self._has_work: dict[int, asyncio.Event] = {}  # by broker
        self._unrouted = asyncio.Event()
        self._stale = False  # whether the metadata is in doubt

    def assign(self, count: int) -> None:
        """Cuts every buffer off for good, and says how many are to come."""
        self._assigned, self._inputs = count, {}

    def buffer(self, topic: str, number: int, wake: Callable[[], None]) -> FetchBuffer:
        """Nothing is fetched for it until it is started."""
        made = _Input(topic, wake, self._wake_brokers)
        self._inputs[TopicPartition(self._kafka.topic(topic), number)] = made
        self._unrouted.set()
        return made.buffer

    async def run(self) -> None:
        """Fetches until it is cancelled. What no retry can mend comes in an ExceptionGroup."""
        async with asyncio.TaskGroup() as fetches:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ROUTE_EVERY_S):
                        await self._unrouted.wait()
                if self._stale:
                    self._stale = False
                    # It may wait behind a fetch, or for a broker that has gone.
                    await asyncio.wait([self._client.force_metadata_update()], timeout=2)
                    await asyncio.sleep(_RETRY_S)
                self._unrouted.clear()
                for broker in self._route() - self._has_work.keys():
                    self._has_work[broker] = asyncio.Event()
                    fetches.create_task(self._fetch_from(broker))
                self._wake_brokers()

    def _route(self) -> set[int]:
        """Gives each input its broker, and returns those."""
        now, brokers = time.monotonic(), set()
        for partition, each in self._inputs.items():
            leader = self._client.cluster.leader_for_partition(partition)
            broker = each.replica if now < each.replica_until else leader
            if broker is None or broker < 0:
                self._reroute([each])
            else:
                each.broker = broker
                brokers.add(broker)
        return brokers

    def _reroute(self, inputs: Iterable[_Input]) -> None:
        """Rests these until the cluster has been asked for their leaders."""
        for each in inputs:
            each.broker, each.replica_until = None, 0.0
        self._stale = True
        self._unrouted.set()

    def _wake_brokers(self) -> None:
        for has_work in self._has_work.values():
            has_work.set()

    async def _fetch_from(self, broker: int) -> None:
        session, has_work = FetchSession(self._client, broker, self._rack), self._has_work[broker]
        failing = False
        while True:
            flowing = {
                at: each
                for at, each in self._inputs.items()
                if each.broker is not None and not each.paused
            }
            offsets = {at: each.offset for at, each in flowing.items() if each.broker == broker}
            if not offsets:
                has_work.clear()
                await has_work.wait()
                continue
            wait_ms = _IDLE_FETCH_MS if len(flowing) == self._assigned else _SHORT_FETCH_MS
            try:
                answers = await session.fetch(offsets, wait_ms)
            except KafkaError as error:
                if not failing:
                    log.warning("could not fetch from broker %d: %s", broker, error)
                failing = True
                self._reroute(flowing[at] for at in offsets)
                continue
            failing = False
            for answer in answers:
                if each := self._asker(answer):
                    await self._take(each, answer)

    def _asker(self, answer: Answer) -> _Input | None:
        """The input that still wants this answer, if any does."""
        each = self._inputs.get(answer.partition)
        return each if each and not each.paused and each.offset == answer.offset else None

    async def _take(self, each: _Input, answer: Answer) -> None:
        repeated, each.error_code = each.error_code == answer.error_code, answer.error_code
        if answer.error_code:
            self._take_error(each, answer, repeated)
        elif answer.batches:
            await self._take_records(each, answer)
        elif answer.replica >= 0:
            each.replica, each.replica_until = answer.replica, time.monotonic() + _REPLICA_FOR_S
            each.broker = None
            self._unrouted.set()

    def _take_error(self, each: _Input, answer: Answer, repeated: bool) -> None:
        error = for_code(answer.error_code)
        if error is TopicAuthorizationFailedError:
            raise error(answer.partition.topic)
        # A broker that no longer leads may merely be behind, so only the second one is believed.
        if error is OffsetOutOfRangeError and repeated:
            each.buffer.put(Fetched(each.offset, each.offset, [], lost=True))
            return
        if not (repeated or error.retriable):
            log.warning("could not fetch %s partition %d: %s", *answer.partition, error.__name__)
        self._reroute([each])

    async def _take_records(self, each: _Input, answer: Answer) -> None:
        records = _Entries(each.buffer.topic, answer)
        entries: list[Entry] = list(records)
        await unframe(self._kafka, each.buffer.topic, entries)
        if self._asker(answer) is not each or records.next_fetch_offset == answer.offset:
            return
        each.offset = records.next_fetch_offset
        # A broker fills its answer in the order of asking, so a backlog must not stay in front.
        self._inputs[answer.partition] = self._inputs.pop(answer.partition)
        each.buffer.put(Fetched(answer.offset, each.offset, entries))
        if len(entries) >= WORTH_A_COMMIT:
            await asyncio.sleep(0)


class _Entries(PartitionRecords):  # type: ignore[misc]
    """The committed records of an answer. aiokafka's own cost a tenth of deciding on them."""

    def __init__(self, topic: str, answer: Answer) -> None:
        super().__init__(
            answer.partition,
            MemoryRecords(answer.batches),
            answer.aborted,
            answer.offset,
            key_deserializer=None,
            value_deserializer=None,
            check_crcs=True,
            isolation_level=READ_COMMITTED,
        )
        self._topic = topic

    def _consumer_record(self, _: TopicPartition, raw: Any) -> Entry:
        return Entry(self._topic, raw.offset, raw.key, raw.value, UNAWAITED in raw.headers)
