"""How long `explain`, search and the overview take with a million receipts stored.

The receipts are made up, but reach the tables through the projector's own code. A question is timed
from the search to the finished stories, so the command's start-up is not in the figure. Nor is the
overview's question to Kafka, which does not grow with history.

Run alone, it takes a number of notifications, and also tries PostgreSQL if that is installed:

    python -m benchmarks.explain 1000000
"""

import json
import random
import statistics
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from benchmarks.bench import PARTITIONS, Bench, Figures, check, progress
from tests.support.postgres import binaries, running_postgres
from tocsin.connectors import codec
from tocsin.connectors.environment import open_environment
from tocsin.connectors.health.surveys import ask_read_model
from tocsin.connectors.sql.alerts import State
from tocsin.connectors.sql.database import Database
from tocsin.connectors.sql.model import ReadModel
from tocsin.connectors.sql.projection import SCHEDULER_STATE, Arrival, Projection
from tocsin.connectors.sql.stories import Search
from tocsin.connectors.vault import KeySettings
from tocsin.streams import topics
from tocsin.streams.engine.ports import Vault
from tocsin.streams.records import receipts
from tocsin.streams.records.base import DAY, HOUR, MINUTE, Priority, Record
from tocsin.streams.records.journal import Destination
from tocsin.streams.records.stored import HeldDestination, Recipient
from tocsin.streams.records.system import Eligibility, Observation
from tocsin.streams.scheduler.eligibility import RECIPIENTS

RECEIPTS = 1_000_000
TARGET_MS = 100
QUESTIONS = 200
MEMBERS = 3
"""Of each digest, which takes ten receipts in all."""
SHOWN = 20
"""The command's default --limit."""
PEOPLE, SUBJECTS, TENANTS = 1000, 1000, 100
PENDING = 100
"""One digest in this many has no outcome."""

_PER_DIGEST = 2 * MEMBERS + 4
_STORY = ["accepted", "held", "grouped", "rendered", "attempted", "outcome"]


def measure(bench: Bench) -> Figures:
    """Raises Wrong if a story is incomplete. Times are on the clock, in milliseconds."""
    file = bench.directory / "explain.sqlite"
    figures = _measure(file, RECEIPTS // (10 if bench.quick else 1) // _PER_DIGEST)
    return {**figures, "file_mb": file.stat().st_size // 10**6}


def _measure(location: str | Path, digests: int) -> Figures:
    site = open_environment(PARTITIONS, KeySettings.generate())
    with closing(ReadModel(Database(location), site.vault)) as model:
        model.database.migrate()
        progress(f"Storing {digests * _PER_DIGEST:,} receipts")
        began = time.process_time()
        _store(Projection(model.database, site, "benchmark"), site.vault, digests)
        store_us = (time.process_time() - began) * 1e6 / (digests * _PER_DIGEST)
        if not isinstance(location, Path):
            with model.database.writing() as connection:
                connection.exec_driver_sql("ANALYZE")  # as autovacuum soon would
        figures: Figures = {}
        for kind, (times, ask) in _questions(model, site.vault, digests).items():
            taken = [_timed(ask) for _ in range(times)]
            figures[f"{kind}_median_ms"] = round(statistics.median(taken), 1)
            if times == QUESTIONS:
                figures[f"{kind}_p99_ms"] = round(statistics.quantiles(taken, n=100)[-1], 1)
    sizes = {"receipts": digests * _PER_DIGEST, "notifications": digests * MEMBERS}
    return {**sizes, "target_ms": TARGET_MS, **figures, "store_cpu_us": round(store_us, 1)}


def _questions(
    model: ReadModel, vault: Vault, digests: int
) -> dict[str, tuple[int, Callable[[], None]]]:
    """Each kind of question, and how often to ask it."""
    pick = random.Random(0).randrange

    def ask(search: Search, among: int, name: str = "") -> None:
        """One story in `among` should match, and have `name` as its key, subject or the like."""
        found = model.stories.find(search, limit=SHOWN).items
        check(len(found) >= min(SHOWN, digests * MEMBERS // among), f"too few match {search}")
        for it in found:
            whole = _STORY if it.status == "delivered" else _STORY[:3]
            check([step.kind for step in it.steps] == whole, f"a story of {search} is not whole")
            names = it.key, it.subject, it.recipient, it.tenant, it.type
            check(not name or name in names, f"not all are {name}'s")

    def named(kind: str, among: int) -> Callable[[], None]:
        return lambda: ask(Search(name := f"{kind}-{pick(among)}"), among, name)

    def address() -> None:
        number = pick(PEOPLE)
        ask(Search(f"Person-{number}@Example.org"), PEOPLE, f"person-{number}")

    def message() -> None:
        ask(Search(_job(vault, pick(digests // PENDING) * PENDING + 1)), digests)

    def overview() -> None:
        now = time.time_ns() // 10**6
        ask_read_model(model, PARTITIONS, now)
        model.overview.outcomes(now - 30 * DAY, DAY, 30)
        model.overview.attention()
        model.alerts.count(State.FIRING)
        pending = model.overview.queues(now)["email"].pending
        check(pending == len(range(0, digests, PENDING)) * MEMBERS, "the queue is miscounted")

    return {
        "key": (QUESTIONS, named("key", digests * MEMBERS)),
        "subject": (QUESTIONS, named("subject", SUBJECTS)),
        "person": (QUESTIONS, named("person", PEOPLE)),
        "tenant": (QUESTIONS, named("tenant", TENANTS)),
        "address": (QUESTIONS, address),
        "message": (QUESTIONS, message),
        "type": (20, lambda: ask(Search(type="comment.created"), 1, "comment.created")),
        "unsent_type": (3, lambda: ask(Search(type="unsent"), 2 * digests * MEMBERS, "unsent")),
        "overview": (20, overview),
    }


def _timed(ask: Callable[[], None]) -> float:
    began = time.perf_counter()
    ask()
    return (time.perf_counter() - began) * 1000


def _store(projection: Projection, vault: Vault, digests: int) -> None:
    projection.prepare()
    now, reached, ends = time.time_ns() // 10**6, projection.offsets(), Counter()
    projection.apply({(SCHEDULER_STATE, 0): list(_people(vault, now))}, reached, now)
    for start in range(0, digests, 1000):
        arrivals = defaultdict(list)
        for number in range(start, min(start + 1000, digests)):
            at = now - 20 * DAY + number * (20 * DAY - HOUR) // digests
            for topic, receipt in _digest(vault, number, at):
                place = topic, number % PARTITIONS
                key = vault.digest("window", str(number)).encode()
                arrivals[place].append(Arrival(ends[place], at, key, codec.encode(receipt)))
                ends[place] += 1
        projection.apply(arrivals, reached, now)


def _people(vault: Vault, now: int) -> Iterator[Arrival]:
    for number in range(PEOPLE):
        id = f"person-{number}"
        address = Destination(b"", vault.digest("email", f"{id}@example.org"))
        person = Recipient({"email": HeldDestination(address)}, "{}", 1)
        yield Arrival(number, now, RECIPIENTS.key((id,)), codec.encode(person))


def _job(vault: Vault, number: int) -> str:
    return f"{vault.digest('group', str(number))}.1.0"


def _digest(vault: Vault, number: int, at: int) -> Iterator[tuple[str, Record]]:
    window, group = vault.digest("window", str(number)), vault.digest("group", str(number))
    person, job, due = f"person-{number % PEOPLE}", _job(vault, number), at + 5 * MINUTE
    members = range(number * MEMBERS, (number + 1) * MEMBERS)
    keys = tuple(f"key-{each}" for each in members)
    ids = tuple(vault.digest("intent", key) for key in keys)
    for each, key, id in zip(members, keys, ids, strict=True):
        about = (key, f"subject-{each % SUBJECTS}", id, "comment.created", person)
        accepted = receipts.IntentAccepted(at, id, *about, "email", Priority.NORMAL, "v")
        accepted.tenant = f"tenant-{number % TENANTS}"
        yield topics.INTENT_RECEIPTS, accepted
        yield topics.INTENT_RECEIPTS, receipts.IntentHeld(at, id, window, "window", due)
    proof = Eligibility("close", window, 1, due, Observation("scheduler/0", number, due, 0))
    yield topics.INTENT_RECEIPTS, receipts.GroupClosed(due, window, proof, "v", ids, 0, group)
    if number % PENDING == 0:
        return
    rendered = (job, group, group, "email/1", group, ("text.j2",), group, group, job, 4000)
    yield topics.RENDER_RECEIPTS, receipts.RenderReceipt(due + 1, *rendered, "private", ())
    tried = (job, window, number, 1, group, group, "email", "smtp/1")
    how = (receipts.EffectClass.NON_RECONCILABLE, group, group, receipts.AttemptResult.DELIVERED)
    yield topics.ATTEMPT_RECEIPTS, receipts.AttemptReceipt(due + 9, due + 1, *tried, *how)
    ending = (receipts.Outcome.DELIVERED, "", keys, ids, person, "email", job)
    yield topics.DELIVERY_RECEIPTS, receipts.DeliveryReceipt(due + 12, *ending)


if __name__ == "__main__":
    count = int(sys.argv[1]) // MEMBERS
    with tempfile.TemporaryDirectory() as directory:
        print(json.dumps({"sqlite": _measure(Path(directory, "explain.sqlite"), count)}, indent=2))
    if binaries():
        with running_postgres() as server:
            print(json.dumps({"postgresql": _measure(server.new_database(), count)}, indent=2))
