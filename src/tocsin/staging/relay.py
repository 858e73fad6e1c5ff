"""Moves committed rows to Kafka.

A row gets its identity, then is published, then is deleted once its verdict has come. Dying between
any two steps only repeats a publication, which intake answers as a replay. A second relay is the
same case: each publishes a row only after those that it depends on have been confirmed.
"""

import logging
import time
from contextlib import suppress

from tocsin import Handle, Outbox
from tocsin.connectors.clock import wall_time
from tocsin.connectors.kafka.cluster import KafkaProblem, KafkaSettings
from tocsin.connectors.staging.settings import RelaySettings
from tocsin.connectors.staging.source import DatabaseProblem, Row, Source
from tocsin.staging.lines import from_line
from tocsin.streams.errors import Invalid
from tocsin.streams.records.receipts import Reason
from tocsin.streams.records.requests import Status, Submission, Verdict
from tocsin.streams.requests import ordering

log = logging.getLogger(__name__)

IN_DOUBT = "in_doubt"
TURN_S = 5.0
"""A turn starts no wave later than this."""
STOP_S = 5.0
"""How long a stopping relay waits for verdicts."""
LONGEST_PAUSE_S = 10.0
_TRUSTED = 0.9  # of intake's memory; the rest allows for clocks and for intake's backlog
_GLANCE_S = 0.25


class Relay:
    """`memory_ms` is how long intake remembers an identity."""

    def __init__(self, settings: RelaySettings, kafka: KafkaSettings, memory_ms: int) -> None:
        self.relayed = self.held = 0
        self._settings = settings
        self._kafka = kafka
        self._memory_ms = memory_ms
        self._source = Source(settings)
        self._outbox: Outbox | None = None
        self._stopped_at: float | None = None

    def run(self) -> None:
        """Relays until stopped, and outlasts outages."""
        failures = 0
        while self._stopped_at is None:
            began = time.monotonic()
            try:
                # One row is enough to probe with, and does not fill the topic with replays.
                most = 1 if failures else self._settings.batch
                newest = self._source.newest()
                behind = (
                    newest is not None
                    and self._turn(most)
                    and self._source.newest(up_to=newest) is not None
                )
            except (DatabaseProblem, KafkaProblem, TimeoutError) as problem:
                log.warning("rows are kept, to be tried again: %s", problem)
                self._pause(min(_GLANCE_S * 2 ** min(failures, 10), LONGEST_PAUSE_S))
                failures += 1
                continue
            if failures:
                log.info("relaying again")
            failures = 0
            if not behind:  # rows that came during the turn wait, to share the next one's commits
                self._pause(began + self._settings.poll.seconds - time.monotonic())

    def drain(self) -> None:
        """Returns once the rows committed so far have been dealt with, by any relay.

        Raises DatabaseProblem, KafkaProblem or TimeoutError, and leaves the other rows waiting.
        """
        last = self._source.newest()
        while last is not None and self._stopped_at is None:
            if not self._turn(self._settings.batch):
                self._pause(self._settings.poll.seconds)
            last = self._source.newest(up_to=last)

    def stop(self) -> None:
        """Takes no lock, so a signal handler may call it."""
        self._stopped_at = self._stopped_at or time.monotonic()

    def close(self) -> None:
        if self._outbox is not None:
            with suppress(KafkaProblem):  # the rows that failed are still in the table
                self._outbox.close()
        self._source.close()

    def _turn(self, most: int) -> bool:
        """False if it is another relay's turn."""
        outbox = self._outbox = self._outbox or Outbox(self._kafka)
        with self._source.turn() as ours:
            if not ours:
                return False
            now_ms = wall_time()
            rows = self._source.take(most, now_ms)
            fit = [(row, found) for row in rows if (found := self._read(row, now_ms))]
            deadline = time.monotonic() + TURN_S
            for wave in ordering.waves(fit, ordering.Source.TABLE):
                self._publish(outbox, wave)
                if self._stopped_at or time.monotonic() > deadline:
                    break
        return True

    def _read(self, row: Row, now_ms: int) -> Submission | None:
        """Holds a row that must not be published."""
        try:
            submission = from_line(row.request, row.token)
        except Invalid as error:
            self._hold(row, Reason.INVALID, str(error))
            return None
        if now_ms - row.taken_ms > self._memory_ms * _TRUSTED:
            detail = "may have been published, so long ago that intake would not know a replay"
            self._hold(row, IN_DOUBT, detail)
            return None
        return submission

    def _publish(self, outbox: Outbox, wave: list[tuple[Row, Submission]]) -> None:
        handles = [(row, outbox.submit_unmanaged(submission)) for row, submission in wave]
        deadline = time.monotonic() + self._settings.timeout.seconds
        accepted = []
        try:
            for row, handle in handles:
                verdict = self._verdict(handle, deadline)
                if verdict.status == Status.REJECTED:
                    self._hold(row, verdict.reason, verdict.detail)
                else:
                    accepted.append(row)
                    if verdict.detail:  # the row is about to go, and nobody else sees its verdict
                        log.warning("row %d is accepted: %s", row.id, verdict.detail)
        finally:
            self._source.remove(accepted)
            self.relayed += len(accepted)

    def _verdict(self, handle: Handle, deadline: float) -> Verdict:
        while time.monotonic() < min(deadline, (self._stopped_at or deadline) + STOP_S):
            with suppress(TimeoutError):
                return handle.wait(_GLANCE_S)
        return handle.wait(0)

    def _hold(self, row: Row, reason: str, detail: str) -> None:
        if self._source.hold(row, str(reason), detail):
            self.held += 1
            log.warning("row %d is held (%s): %s", row.id, reason, detail)

    def _pause(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while self._stopped_at is None and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, _GLANCE_S))
