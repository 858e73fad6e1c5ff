"""The connection behind an outbox: sends submissions in order, and matches verdicts to them."""

import atexit
import logging
import math
import os
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from weakref import WeakValueDictionary

from confluent_kafka import KafkaException, Producer
from msgspec.structs import replace

from tocsin.connectors import codec
from tocsin.connectors.kafka.admin import problem
from tocsin.connectors.kafka.cluster import KafkaProblem, KafkaSettings, partitioner
from tocsin.connectors.kafka.installation import verify_for_client
from tocsin.connectors.kafka.listener import Listener
from tocsin.connectors.kafka.publisher import Outgoing, Publisher
from tocsin.connectors.kafka.security import KafkaSecurity
from tocsin.outbox.handles import SAFE_TO_REPLAY, WAIT_S, Reply
from tocsin.outbox.ordinary import OrdinaryTypes
from tocsin.outbox.rejections import OnRejected, Rejection, Rejections
from tocsin.outbox.sequencer import Sequencer, Tracked
from tocsin.outbox.tracing import traceparent_for
from tocsin.streams import topics
from tocsin.streams.errors import BadRecord, NewerSchema
from tocsin.streams.records.requests import (
    Applied,
    Event,
    Notify,
    Ordinary,
    Status,
    Submission,
    Verdict,
)
from tocsin.streams.requests.parsing import parse

log = logging.getLogger(__name__)

QUIET_S = 3.0
"""How long closing waits for the next verdict."""
LINGER_S = 10.0
"""How long it waits for them all."""
_POLL_S = 0.1
_UNMANAGED = "+"  # ends the ticket of a batch whose caller orders it and reads its verdict


def settings(
    kafka: str | KafkaSettings, prefix: str, security: KafkaSecurity | None
) -> KafkaSettings:
    if not isinstance(kafka, KafkaSettings):
        kafka = parse({"servers": kafka, "prefix": prefix}, KafkaSettings)
    return replace(kafka, security=security) if security else kafka


@dataclass
class _Failures:
    """Batches that failed since the last flush, and that no caller has been told about."""

    count: int = 0
    cause: str = ""


class Client:
    """One connection, safe to share between threads.

    It blocks only to connect, to wait for room, to flush and to disconnect.
    """

    def __init__(self, kafka: KafkaSettings, on_rejected: OnRejected | None = None) -> None:
        self._topic = kafka.topic(topics.OUTBOX)
        self._partition_of = partitioner(verify_for_client(kafka).partitions)
        self._id = secrets.token_hex(8)
        self._own = f"{self._id}/".encode()
        self._process = os.getpid()
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._last_us = 0
        self._after = 0
        """The latest time at which intake is known to have accepted one of these batches."""
        self._failures = _Failures()
        self._sequencer = Sequencer(self._release)
        self._ordinary = OrdinaryTypes()
        self._warned = False
        # A reply lives only as long as its handle, so batches that nobody awaits cost little.
        self._replies: WeakValueDictionary[bytes, Reply] = WeakValueDictionary()
        self._closing = False
        self._closed_at = math.inf
        self.rejections = Rejections(on_rejected)
        self._publisher = Publisher(kafka, self._id, self._fail)
        try:
            partition = self._partition_of(self._id)
            self._listener = Listener(kafka, partition, self._hear, self._listening, self._tick)
        except KafkaProblem:
            self._publisher.close()
            raise
        atexit.register(self.disconnect)

    @property
    def full(self) -> bool:
        return self._publisher.full or self._sequencer.full

    def wait_for_room(self) -> None:
        self._check_process()
        if self._sequencer.full:
            self._hurry(lambda: not self._sequencer.full)
        self._publisher.wait_for_room()

    def submit(self, submission: Submission, *, unmanaged: bool = False) -> Reply:
        """Queues or holds a checked submission. The caller waits first while the client is full.

        One that is `unmanaged` is never held, and its rejection is left to the caller.
        """
        self._check_process()
        confirming = not unmanaged and _is_broadcast(submission)
        trace = traceparent_for(submission)
        with self._lock:
            now = time.monotonic()
            stamped = self._stamp(submission, trace, _UNMANAGED if unmanaged else "", confirming)
            stamped.ask_ordinary = not unmanaged and self._ordinary.should_ask(stamped, now)
            record = self._outgoing(stamped)
            reply = self._replies[record.ticket] = Reply(self._publisher.hurry, not confirming)
            batch = Tracked.of(record.ticket, stamped, len(record.value), now)
            if unmanaged or self._sequencer.add(batch, stamped):
                self._publisher.put(record, ordinary=self._ordinary.covers(stamped, now))
            if unmanaged or self._sequencer.oldest_held():
                self._publisher.hurry()
        return reply

    def holds(self, subject: str) -> bool:
        return self._sequencer.holds(subject)

    def release_subject(self, subject: str) -> None:
        """Writes what is held about a subject now, so that a joined batch cannot overtake it."""
        self._check_process()
        with self._lock:
            self._sequencer.release_subject(subject, time.monotonic())
        self._publisher.flush()

    def produce(self, submission: Submission, producer: Producer) -> Reply:
        """Adds a checked submission to the transaction that the caller has open on `producer`."""
        self._check_process()
        trace = traceparent_for(submission)
        with self._lock:
            stamped = self._stamp(submission, trace)
            record = self._outgoing(stamped)
            reply = self._replies[record.ticket] = Reply(self._publisher.hurry)
            batch = Tracked.of(record.ticket, stamped, len(record.value), time.monotonic())
            in_order = self._sequencer.add_joined(batch, stamped)
        if not (in_order or self._warned):
            self._warned = True
            log.warning(
                "a batch in your transaction may overtake an earlier one that it depends on; "
                "wait for that one before the transaction begins"
            )
        try:
            producer.produce(self._topic, record.value, record.key, partition=record.partition)
        except KafkaException as failure:
            raise problem("write in the caller's transaction", failure.args[0]) from None
        return reply

    def flush(self) -> None:
        """Waits until every batch submitted so far is committed or has failed."""
        self._check_process()
        last_us = self._last_us

        def released() -> bool:
            oldest = self._sequencer.oldest_held()
            return oldest is None or oldest.submitted_us > last_us

        self._hurry(released)
        self._publisher.flush()

    def disconnect(self) -> None:
        """Settles, and waits briefly for verdicts. Handles can be waited on for another WAIT_S."""
        atexit.unregister(self.disconnect)
        if os.getpid() != self._process:
            return
        with self._lock:
            first, self._closing = not self._closing, True
        try:
            self.flush()
            self._publisher.close()
            if first:
                self._linger()
            self.rejections.finish(LINGER_S)
        finally:
            self._closed_at = min(self._closed_at, time.monotonic())
        if not self._listening():
            self._listener.join()

    def raise_failures(self) -> None:
        """Raises KafkaProblem, once, for the failures that no caller has been told about."""
        with self._lock:
            failures, self._failures = self._failures, _Failures()
            count = failures.count
        if count > 0:
            batches = "1 batch is" if count == 1 else f"{count} batches are"
            raise KafkaProblem(
                f"{failures.cause}. {batches} not known to be written; each {SAFE_TO_REPLAY}"
            )

    def _stamp(
        self, submission: Submission, trace: str, suffix: str = "", confirming: bool = False
    ) -> Submission:
        """Fills in the batch's time, ticket and trace. No two get the same time."""
        if self._closing:
            raise RuntimeError("the outbox is closed")
        now_us = self._last_us = max(time.time_ns() // 1000, self._last_us + 1)
        return replace(
            submission,
            submitted_us=now_us,
            reply_to=f"{self._id}/{now_us:x}{suffix}",
            traceparent=trace,
            after=max(submission.after, self._after),
            confirm_intents=submission.confirm_intents or confirming,
        )

    def _outgoing(self, submission: Submission) -> Outgoing:
        subject = submission.subject
        ticket, value = submission.reply_to.encode(), codec.encode(submission)
        return Outgoing(ticket, self._partition_of(subject), subject.encode(), value)

    def _release(self, submission: Submission) -> None:
        after = max(submission.after, self._after)
        self._publisher.put(self._outgoing(replace(submission, after=after)))
        self._publisher.hurry()  # it has waited once already, and others may wait for it

    def _hurry(self, done: Callable[[], bool]) -> None:
        """Waits until `done`. Held batches wait less long meanwhile, since a caller is blocked."""
        with self._changed:
            while not done():
                self._changed.wait(_POLL_S)
                self._sequencer.expire(time.monotonic(), hurried=True)

    def _linger(self) -> None:
        """Waits briefly for the verdicts that are still to come."""
        sequencer, began = self._sequencer, time.monotonic()
        with self._changed:
            while sequencer.unanswered:
                deadline = min(max(began, sequencer.heard_at) + QUIET_S, began + LINGER_S)
                if (left := deadline - time.monotonic()) <= 0:
                    return
                self._changed.wait(left)

    def _check_process(self) -> None:
        if os.getpid() != self._process:
            raise RuntimeError("an outbox does not survive a fork; open one in each process")

    def _listening(self) -> bool:
        closed_for_s = time.monotonic() - self._closed_at
        return closed_for_s < 0 or (closed_for_s < WAIT_S and len(self._replies) > 0)

    def _tick(self) -> None:
        with self._changed:
            self._sequencer.expire(time.monotonic(), hurried=False)
            self._changed.notify_all()

    def _hear(self, ticket: bytes, value: bytes) -> None:
        """Takes a verdict or a confirmation, on the listener's thread."""
        if not ticket.startswith(self._own):
            return
        reply = self._replies.get(ticket)
        try:
            record = codec.decode(value)
        except (BadRecord, NewerSchema) as error:
            if reply is not None:
                reply.fail(f"the verdict cannot be read: {error}")
                self._replies.pop(ticket, None)
            return
        with self._lock:
            if isinstance(record, Verdict):
                self._take_verdict(ticket, record, reply)
            elif isinstance(record, Applied):
                self._sequencer.confirmed(ticket, time.monotonic())
            elif isinstance(record, Ordinary):
                self._ordinary.hear(record, time.monotonic())
            if reply is not None:
                reply.hear(record)
        if reply is not None and reply.ready(confirmed=True):
            self._replies.pop(ticket, None)

    def _take_verdict(self, ticket: bytes, verdict: Verdict, reply: Reply | None) -> None:
        if verdict.receipt is not None:
            self._after = max(self._after, verdict.receipt.accepted_at)
        batch = self._sequencer.answered(ticket, verdict, time.monotonic())
        awaited = reply is not None and reply.watched
        if verdict.status is Status.REJECTED and not (
            awaited or ticket.endswith(_UNMANAGED.encode())
        ):
            key, subject = (batch.key, batch.subject) if batch else ("", "")
            self.rejections.add(Rejection(key, subject, verdict.reason, verdict.detail), reply)

    def _fail(self, records: list[Outgoing], failure: KafkaProblem) -> None:
        """Fails the batches that Kafka did not take, and all that were held behind them."""
        tickets = [record.ticket for record in records]
        with self._lock:
            tickets += self._sequencer.failed(tickets)
            failures = self._failures
            failures.count += len(tickets)
            failures.cause = str(failure)
        log.warning("%d batches may not have reached Kafka: %s", len(tickets), failure)

        def seen() -> None:
            with self._lock:
                failures.count -= 1

        for ticket in tickets:
            if reply := self._replies.pop(ticket, None):
                reply.on_seen = seen
                reply.fail(str(failure))


def _is_broadcast(submission: Submission) -> bool:
    """Whether a batch notifies an audience, and so takes effect only once schedulers confirm."""
    found = False
    for request in submission.requests:
        if type(request) is Notify:
            found = found or bool(request.audience)
        elif type(request) is not Event:
            return False
    return found and not submission.confirm_intents
