"""Fetching from two real brokers, of which the second grants no sessions."""

import asyncio
import uuid
from contextlib import asynccontextmanager

import pytest
from aiokafka import AIOKafkaClient
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support.outbox import transactional_producer
from tests.support.workers import PATIENCE_S, until
from tocsin import KafkaSettings
from tocsin.dev.broker import Broker
from tocsin.dev.ports import HOST, free_port
from tocsin.topologies.runtime import fetch_buffer
from tocsin.topologies.runtime.fetcher import Fetcher

pytestmark = pytest.mark.slow

SELECTOR = "replica.selector.class=org.apache.kafka.common.replica.RackAwareReplicaSelector\n"


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    with Broker(tmp_path_factory.mktemp("one"), properties=f"{SELECTOR}broker.rack=a") as first:
        meta = (first.directory / "data/meta.properties").read_text().splitlines()
        [cluster] = [line for line in meta if line.startswith("cluster.id")]
        (data := tmp_path_factory.mktemp("two") / "data").mkdir()
        (data / "meta.properties").write_text(f"{cluster}\nnode.id=2\nversion=1\n")
        port = free_port()
        properties = (
            f"{SELECTOR}broker.rack=b\nnode.id=2\nprocess.roles=broker\n"
            f"listeners=PLAINTEXT://{HOST}:{port}\n"
            f"controller.quorum.voters=1@{first.address('CONTROLLER')}\n"
            "max.incremental.fetch.session.cache.slots=0\n"
        )
        with Broker(data.parent, port=port, properties=properties) as second:
            yield first, second


def topic_on(brokers, replicas, **options):
    """Settings under which the topic `t` has a partition for each list of replicas."""
    prefix = f"{uuid.uuid4().hex[:8]}."
    kafka = KafkaSettings(brokers[0].servers, prefix, len(replicas), options=options)
    admin = AdminClient(kafka.client())
    topic = NewTopic(kafka.topic("t"), len(replicas), replica_assignment=replicas)
    admin.create_topics([topic])[topic.topic].result(PATIENCE_S)
    until(lambda: admin.list_topics(topic.topic, PATIENCE_S).topics[topic.topic].partitions)
    return kafka


def write(kafka, values, numbers=None):
    producer = Producer(kafka.client({"enable.idempotence": True}))
    for number in numbers or range(kafka.partitions):
        for value in values:
            producer.produce(kafka.topic("t"), value, partition=number)
    assert producer.flush(PATIENCE_S) == 0


class Client(AIOKafkaClient):
    """Notes the partitions that each fetch names, and the brokers that give records."""

    def __init__(self, kafka):
        super().__init__(bootstrap_servers=kafka.servers)
        self.named, self.givers = [], set()

    async def send(self, node_id, request, **options):
        response = await super().send(node_id, request, **options)
        if request.API_KEY == 1:
            sent = request.prepare({1: (11, 11)})
            self.named.append({each[0] for _, partitions in sent.topics for each in partitions})
            if any(each[-1] for _, partitions in response.topics for each in partitions):
                self.givers.add(node_id)
        return response


class Reader:
    def __init__(self, kafka, client, fetcher):
        self.client, self._woken = client, asyncio.Event()
        fetcher.assign(kafka.partitions)
        self.buffers = [fetcher.buffer("t", n, self._woken.set) for n in range(kafka.partitions)]
        self._values = [[] for _ in self.buffers]
        for buffer in self.buffers:
            buffer.start(0)

    async def until(self, condition):
        while not condition():
            await self._woken.wait()
            self._woken.clear()

    async def read(self, count):
        """Each partition's values, once there are so many in all."""

        def take():
            for buffer, values in zip(self.buffers, self._values, strict=True):
                while buffer.entries:
                    values.append(buffer.entries[0].value)
                    buffer.pop()
            return sum(map(len, self._values)) >= count

        await self.until(take)
        return self._values


@asynccontextmanager
async def reading(kafka):
    client = Client(kafka)
    await client.bootstrap()
    try:
        async with asyncio.timeout(PATIENCE_S), asyncio.TaskGroup() as tasks:
            running = tasks.create_task((fetcher := Fetcher(kafka, client)).run())
            yield Reader(kafka, client, fetcher)
            running.cancel()
    finally:
        await client.close()


def test_it_gives_only_what_is_committed_and_moves_past_the_rest(brokers):
    kafka = topic_on(brokers, [[1], [2]])
    producer = transactional_producer(kafka)
    for value in b"first", b"aborted", b"second", b"aborted":
        producer.begin_transaction()
        for number in 0, 1:
            producer.produce(kafka.topic("t"), value, partition=number)
        producer.flush(PATIENCE_S)
        end = producer.abort_transaction if value == b"aborted" else producer.commit_transaction
        end(PATIENCE_S)

    async def run():
        async with reading(kafka) as reader:
            await reader.until(lambda: [buffer.end for buffer in reader.buffers] == [8, 8])
            assert await reader.read(4) == [[b"first", b"second"]] * 2

    asyncio.run(run())


def test_a_fetch_names_only_the_partitions_that_moved(brokers):
    kafka = topic_on(brokers, [[1]] * 4)

    async def run():
        async with reading(kafka) as reader:
            write(kafka, [b"all"])
            await reader.read(4)
            for count in range(5, 9):
                write(kafka, [b"one"], [2])
                await reader.read(count)
            assert set().union(*reader.client.named[-3:]) == {2}

    asyncio.run(run())


def test_a_full_buffer_holds_up_no_other_and_later_misses_nothing(brokers, monkeypatch):
    monkeypatch.setattr(fetch_buffer, "HIGH_RECORDS", 2)
    kafka = topic_on(brokers, [[1], [1], [2], [2]])

    async def run():
        async with reading(kafka) as reader:
            write(kafka, [b"a", b"b"], [0, 2])
            await reader.until(lambda: [each.end for each in reader.buffers] == [2, 0, 2, 0])
            write(kafka, [b"c"])
            await reader.until(lambda: [each.end for each in reader.buffers] == [2, 1, 2, 1])
            assert await reader.read(8) == [[b"a", b"b", b"c"], [b"c"]] * 2

    asyncio.run(run())


def test_an_offset_that_the_broker_lacks_is_lost_and_the_buffer_can_start_again(brokers):
    kafka = topic_on(brokers, [[1]])
    write(kafka, [b"a"])

    async def run():
        async with reading(kafka) as reader:
            [buffer] = reader.buffers
            buffer.start(50)
            await reader.until(lambda: buffer.lost)
            buffer.start(0)
            assert await reader.read(1) == [[b"a"]]

    asyncio.run(run())


def test_a_session_that_the_broker_has_forgotten_starts_again(brokers):
    kafka = topic_on(brokers, [[1], [1]])

    async def run():
        async with reading(kafka) as reader:
            write(kafka, [b"a"])
            await reader.read(2)
            send = reader.client.send

            async def out_of_step(broker, request):
                """The broker counts both, so its session is one ahead of the client's."""
                reader.client.send = send
                await send(broker, request)
                return await send(broker, request)

            reader.client.send = out_of_step
            for count, value in (4, b"b"), (6, b"c"):
                write(kafka, [value])
                values = await reader.read(count)
            assert reader.client.send == send
            assert values == [[b"a", b"b", b"c"]] * 2

    asyncio.run(run())


@pytest.mark.parametrize(
    ("replicas", "options"), [([2, 1], {}), ([1, 2], {"client.rack": "b"})], ids=["leads", "near"]
)
def test_it_reads_from_the_leader_or_a_near_replica_and_outlasts_it(brokers, replicas, options):
    kafka = topic_on(brokers, [replicas], **options)

    async def run():
        async with reading(kafka) as reader:
            values = []
            while 2 not in reader.client.givers:  # a replica is offered only once it has caught up
                values.append(b"%d" % len(values))
                write(kafka, values[-1:])
                await reader.read(len(values))
            await asyncio.to_thread(brokers[1].stop)
            try:
                write(kafka, [b"after"])
                assert await reader.read(len(values) + 1) == [[*values, b"after"]]
            finally:
                await asyncio.to_thread(brokers[1].start)

    asyncio.run(run())
