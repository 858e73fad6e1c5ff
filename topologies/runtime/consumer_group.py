"""A worker's membership of a role's consumer group: its partitions, and their offsets."""

import asyncio
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, cast

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.errors import KafkaError
from faust.types import TP

from tocsin.connectors.kafka.builds import UNSTATED, Build
from tocsin.connectors.kafka.cluster import KafkaProblem, KafkaSettings
from tocsin.connectors.kafka.fenced_producer import TIMEOUT_S, Interrupted
from tocsin.streams.records.base import DAY
from tocsin.topologies.runtime.app import TABLE, App, Topology, close
from tocsin.topologies.runtime.assignor import Assignor
from tocsin.topologies.runtime.fetch_buffer import FetchBuffer
from tocsin.topologies.runtime.fetcher import Fetcher
from tocsin.topologies.runtime.settings import WorkerSettings
from tocsin.topologies.runtime.sockets import guard_writes
from tocsin.topologies.runtime.table import Table

guard_writes()


class Listener(Protocol):
    def assigned(self, numbers: Sequence[int], standbys: Sequence[int]) -> None:
        """Nothing is fetched for a partition until its buffers are started."""

    async def revoked(self) -> None:
        """Every partition is lost once this returns. Nothing more is fetched meanwhile."""

    def failed(self, error: BaseException) -> None: ...


class ConsumerGroup:
    _consumer: AIOKafkaConsumer
    _fetcher: Fetcher

    def __init__(
        self,
        kafka: KafkaSettings,
        worker: WorkerSettings,
        role: str,
        inputs: Sequence[str],
        topology: Topology,
        directory: Path,
        listener: Listener,
        build: Build = UNSTATED,
    ) -> None:
        self._build = build
        self._kafka = kafka
        self._worker = worker
        self._id = kafka.prefix + role
        self._listener = listener
        self._fetching: asyncio.Task[None] | None = None
        # Its own connection, which no waiting fetch holds up, and which sees open transactions.
        self._watermarks = AIOKafkaConsumer(
            **self._client(), isolation_level="read_uncommitted", retry_backoff_ms=20
        )
        self.app = app = App(kafka, role, directory, self)
        topology(app)
        self.table = cast(Table, app.tables[TABLE])
        self._assignor = app.assignor = Assignor(app, kafka.partitions, worker.standbys)
        on_disk = filter(self.table.has_copy, range(kafka.partitions))
        self._assignor.announce_copies(kafka.topic(inputs[0]), on_disk)

    async def start(self) -> None:
        try:
            await self._watermarks.start()
            await self.app.start()
        except KafkaError as error:
            raise KafkaProblem(f"cannot reach Kafka at {self._kafka.servers}: {error}") from None

    async def stop(self) -> None:
        if self._fetching:
            self._fetching.cancel()
        await asyncio.gather(self.app.stop(), close(self._watermarks))

    def check(self) -> None:
        """Raises what Faust or aiokafka met in the background and cannot get over."""
        if self.app.crash_reason:
            raise self.app.crash_reason
        try:
            self._consumer._coordinator.check_errors()
            if self._consumer._fetcher.error_future.done():
                self._consumer._fetcher.error_future.result()
        except KafkaError as error:
            raise KafkaProblem(f"consumer group {self._id} cannot go on: {error}") from error

    def rejoin(self) -> None:
        self._consumer._coordinator.request_rejoin()

    def buffer(self, topic: str, number: int, wake: Callable[[], None]) -> FetchBuffer:
        """It is cut off, for good, when the partition is revoked."""
        return self._fetcher.buffer(topic, number, wake)

    async def high_watermarks(self, names: Iterable[str], number: int) -> dict[str, int]:
        """The end of each topic's partition, counting records of transactions still open."""
        return await self._look_up(self._watermarks.end_offsets, names, number)

    async def first_offset(self, topic: str, number: int) -> int:
        return (await self._look_up(self._watermarks.beginning_offsets, [topic], number))[topic]

    async def publish(self, offsets: Mapping[tuple[str, int], int]) -> bool:
        """Tells lag tools how far the group is. Nothing is ever resumed from these offsets."""
        try:
            async with asyncio.timeout(2):
                await self._consumer.commit({self._locate(*at): n for at, n in offsets.items()})
        except (KafkaError, TimeoutError):
            return False
        return True

    def new_consumer(self, assignor: Any) -> AIOKafkaConsumer:
        worker = self._worker
        self._consumer = AIOKafkaConsumer(
            **self._client(),
            group_id=self._id,
            partition_assignment_strategy=[assignor],
            isolation_level="read_committed",
            enable_auto_commit=False,
            auto_offset_reset="none",
            session_timeout_ms=int(worker.session_timeout),
            heartbeat_interval_ms=min(1000, worker.session_timeout // 6),
            rebalance_timeout_ms=int(worker.rebalance_timeout),
            request_timeout_ms=worker.rebalance_timeout + 5000,  # joining is one request
            max_poll_interval_ms=2**62,  # a stuck loop stops the heartbeats by itself
            consumer_timeout_ms=DAY,  # how often its own fetcher, which has nothing to do, wakes
        )
        self._fetcher = Fetcher(self._kafka, self._consumer._client)
        self._fetching = asyncio.create_task(self._fetch())
        return self._consumer

    def assigned(self, partitions: set[TP]) -> None:
        for topic, number in partitions:
            # With no position, aiokafka would look for the group's offset and fail without one.
            self._consumer.seek(TopicPartition(topic, number), 0)
            self._consumer.pause(TopicPartition(topic, number))
        self._fetcher.assign(len(partitions))
        numbers = sorted({number for _, number in partitions})
        self._listener.assigned(numbers, self._assignor.standbys)

    async def revoked(self) -> None:
        self._fetcher.assign(0)
        await self._listener.revoked()

    async def _fetch(self) -> None:
        try:
            await self._fetcher.run()
        except ExceptionGroup as errors:
            if isinstance(error := errors.exceptions[0], KafkaError):
                error = KafkaProblem(f"consumer group {self._id} cannot fetch: {error}")
            self._listener.failed(error)

    async def _look_up(
        self, ask: Callable[[list[TopicPartition]], Any], names: Iterable[str], number: int
    ) -> dict[str, int]:
        partitions = {name: self._locate(name, number) for name in names}
        try:
            async with asyncio.timeout(TIMEOUT_S):
                found = await ask(list(partitions.values()))
        except (KafkaError, TimeoutError) as error:
            raise Interrupted(f"Kafka did not give its offsets: {error!r}") from None
        return {name: found[partition] for name, partition in partitions.items()}

    def _locate(self, topic: str, number: int) -> TopicPartition:
        return TopicPartition(self._kafka.topic(topic), number)

    def _client(self) -> dict[str, Any]:
        settings = self._kafka.aiokafka_client()
        return settings | {"client_id": self._build.client_id(settings["client_id"])}
