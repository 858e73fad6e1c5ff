"""Fetches from one broker in a session (KIP-227), which aiokafka does not do by itself.

A fetch without one names every partition, and so does its answer. On a trickle, writing and reading
those costs more than deciding on the one record that came.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.consumer.fetcher import READ_COMMITTED
from aiokafka.errors import for_code
from aiokafka.protocol.api import Request
from aiokafka.protocol.fetch import FetchRequest_v11

_MOST_BYTES, _MOST_BYTES_OF_A_PARTITION = 8 * 2**20, 2**20
_UNKNOWN = -1
_LAST_EPOCH = 2**31 - 1
_SESSION_LOST = 70, 71  # FETCH_SESSION_ID_NOT_FOUND and INVALID_FETCH_SESSION_EPOCH


class Answer(NamedTuple):
    """What a broker said of one partition."""

    partition: TopicPartition
    offset: int
    """Where the fetch began."""
    error_code: int
    replica: int
    """The broker to fetch from in future, or -1."""
    aborted: list[tuple[int, int]] | None
    batches: bytes


class FetchSession:
    """Reads committed records. It works as well with a broker that grants no session."""

    def __init__(self, client: AIOKafkaClient, broker: int, rack: str) -> None:
        self._client, self._broker, self._rack = client, broker, rack
        self._id = self._epoch = 0
        self._offsets: Mapping[TopicPartition, int] = {}  # as the broker remembers them

    async def fetch(self, offsets: Mapping[TopicPartition, int], wait_ms: int) -> list[Answer]:
        """Waits for records at any of the offsets. A partition with no news may be left out.

        Raises KafkaError, after which it can be called again.
        """
        epoch, known = self._epoch, self._offsets
        self._epoch, self._offsets = 0, {}  # unless this succeeds, the next starts a new session
        moved, dropped = defaultdict(list), defaultdict(list)
        for partition, offset in offsets.items():
            if known.get(partition) != offset:
                topic, number = partition
                moved[topic].append(
                    (number, _UNKNOWN, offset, _UNKNOWN, _MOST_BYTES_OF_A_PARTITION)
                )
        for topic, number in known.keys() - offsets.keys():
            dropped[topic].append(number)
        limits = wait_ms, 1, _MOST_BYTES, READ_COMMITTED
        session = self._id, epoch, [*moved.items()], [*dropped.items()]
        request = _Fetch(_UNKNOWN, *limits, *session, self._rack)
        response = await self._client.send(self._broker, request)
        if response.error_code and response.error_code not in _SESSION_LOST:
            raise for_code(response.error_code)()
        self._id = response.session_id
        if self._id and not response.error_code:
            self._epoch, self._offsets = epoch % _LAST_EPOCH + 1, offsets
        return list(_answers(response, offsets))


def _answers(response: Any, offsets: Mapping[TopicPartition, int]) -> Iterator[Answer]:
    for topic, partitions in response.topics:
        for number, error_code, *_, aborted, replica, batches in partitions:
            partition = TopicPartition(topic, number)
            yield Answer(partition, offsets[partition], error_code, replica, aborted, batches)


class _Fetch(Request[FetchRequest_v11]):  # type: ignore[misc]
    API_KEY = FetchRequest_v11.API_KEY

    def __init__(self, *fields: object) -> None:
        self._fields = fields

    def build(self, version: type[FetchRequest_v11]) -> FetchRequest_v11:
        return version(*self._fields)
