import json
import uuid
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from tests.support.books import Books
from tests.support.rig import address, open_rig
from tests.support.staging import only_postgres, only_sqlite
from tests.support.workers import Workers, until
from tocsin import Invalid, KafkaSettings, Outbox, config
from tocsin.cli.app import app
from tocsin.connectors.kafka.reader import read
from tocsin.connectors.staging.source import DatabaseProblem, Source
from tocsin.dev.broker import Broker
from tocsin.staging import DatabaseOutbox
from tocsin.staging.relay import Relay
from tocsin.streams import topics
from tocsin.streams.records.base import DAY
from tocsin.streams.requests.limits import OWN_PRODUCER
from tocsin.streams.requests.parsing import Duration

OPTED_IN = {"email_verified": True, "preferences": {"email": {"enabled": True}}}


@pytest.fixture(scope="module")
def rig(kafka_servers, tmp_path_factory):
    kafka = KafkaSettings(kafka_servers, prefix=f"relay-{uuid.uuid4().hex[:8]}.", partitions=2)
    with open_rig(kafka, tmp_path_factory.mktemp("relay")) as rig:
        rig.configure("[types.news]")
        rig.start().ready()
        yield rig


@pytest.fixture
def name():
    """Keeps a test's subjects apart from the others'."""
    return uuid.uuid4().hex


def relay(kafka, database, **settings):
    settings = {"poll": Duration(20), **settings}
    return closing(Relay(database.settings(**settings), kafka, 7 * DAY))


def drain(rig, database):
    with relay(rig.kafka, database) as once:
        once.drain()


@contextmanager
def running(kafka, database, **settings):
    with relay(kafka, database, **settings) as daemon, ThreadPoolExecutor(1) as thread:
        run = thread.submit(daemon.run)
        try:
            yield
        finally:
            daemon.stop()
        run.result()


def die_before_deleting(rig, database):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Source, "remove", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            drain(rig, database)


def stage_event(outbox, subject, key):
    with outbox.batch(key=key, subject=subject) as batch:
        batch.event("happened")


def events(rig, subject):
    """The key and the subject's version, for each accepted event."""
    found = (fetched.record for fetched in read(rig.kafka, [topics.EVENTS]))
    return [(event.key, event.version) for event in found if event.subject == subject]


def emptied(database):
    return until(lambda: not database.column("id"))


def test_a_backlog_is_worked_off_without_waiting_for_a_poll(rig, database, name):
    with database.staging() as outbox:
        for number in range(5):
            stage_event(outbox, name, str(number))
    with running(rig.kafka, database, batch=2, poll=Duration(DAY)):
        emptied(database)
    assert len(events(rig, name)) == 5


def test_an_opt_out_that_a_row_does_not_undo_is_logged(rig, database, name, caplog):
    with Outbox(rig.kafka, producer=OWN_PRODUCER) as own:
        own.recipient(name, preferences={"email": {"enabled": False}}).wait()
    with database.staging() as outbox:
        outbox.recipient(name, email=address(name), **OPTED_IN)
        outbox.recipient(name, resubscribe=True, **OPTED_IN)
        outbox.recipient(name, **OPTED_IN)
    drain(rig, database)

    assert caplog.text.count("is accepted: kept the person's own opt-outs") == 1


@pytest.mark.long
def test_two_relays_killed_at_work_send_everything_once_and_in_order(rig, database, name, tmp_path):
    people = [f"{name}-{number}" for number in range(20)]
    later = datetime.now(UTC) + timedelta(days=1)
    with database.staging() as outbox:
        for person in people:
            outbox.recipient(person, email=address(person), **OPTED_IN)
            outbox.notify("news", to=person, key=f"hello-{person}")
            outbox.notify("news", to=person, key=f"later-{person}", not_before=later)
            outbox.cancel(f"later-{person}")
            stage_event(outbox, name, person)
    command = ("-m", "tocsin", "relay", "--config", rig.file)
    settings = {"TOCSIN_RELAY__URL": database.url, "TOCSIN_RELAY__BATCH": "15"}
    with Workers(tmp_path) as workers:
        first, second, last = (workers.start(*command, **settings) for _ in range(3))
        for victim, rows_left in (first, 85), (second, 50):
            until(lambda left=rows_left: len(database.column("id")) < left)
            victim.kill()
        emptied(database)
        last.ready().stop()

    def outcomes():
        endings = [each for each in Books(rig.kafka).endings if name in each.recipient]
        found = Counter((key[:5], each.reason or "") for each in endings for key in each.keys)
        return found.total() >= 40 and found

    assert until(outcomes) == {("hello", ""): 20, ("later", "cancelled"): 20}
    mailed = [mail.recipient for mail in rig.smtp.accepted if name in mail.recipient]
    assert sorted(mailed) == sorted(map(address, people))
    assert events(rig, name) == [(person, at + 1) for at, person in enumerate(people)]


@only_postgres
def test_a_transaction_that_commits_late_is_sent_and_one_rolled_back_is_not(rig, database, name):
    with closing(database.connect()) as slow, closing(database.connect()) as failing:
        stage_event(DatabaseOutbox(slow), name, "slow")
        stage_event(DatabaseOutbox(failing), name, "failing")
        with database.staging() as outbox:
            stage_event(outbox, name, "quick")
        with running(rig.kafka, database):
            emptied(database)
            failing.rollback()
            slow.commit()
            emptied(database)
    assert events(rig, name) == [("quick", 1), ("slow", 2)]


def test_a_row_with_no_key_counts_once_despite_a_crash_and_its_id_can_be_reused(
    rig, database, name
):
    line = json.dumps({"op": "cancel", "subject": name})
    database.insert(line)
    die_before_deleting(rig, database)
    [old] = database.source.take(1, 0)
    drain(rig, database)
    database.execute("INSERT INTO tocsin_outbox (id, request) VALUES (?, ?)", old.id, line)
    database.source.remove([old])  # as a relay that was frozen until now would
    with database.staging() as outbox:
        stage_event(outbox, name, "third")
    drain(rig, database)
    assert events(rig, name) == [("third", 3)]


@only_sqlite
def test_a_row_that_intake_may_have_forgotten_waits_for_a_person(rig, database, name):
    with database.staging() as outbox:
        stage_event(outbox, name, "old")
    database.source.take(1, 1)
    drain(rig, database)
    assert (database.column("reason"), events(rig, name)) == (["in_doubt"], [])
    assert database.source.retry(1)
    drain(rig, database)
    assert events(rig, name) == [("old", 1)]


def test_bad_rows_are_held_with_their_reasons_and_block_nothing(rig, database, name, caplog):
    database.insert(
        "",
        '{"op":"erase","id":"a"}\n{"op":"erase","id":"b"}',
        '{"op":"recipient","id":"a","email":"ada@example.org"',
        '{"op":"recipient","id":"a","email":"ada@@example.org"}',
        " " * 2**21,
        '{"op":"notify","type":"unlisted","key":"k","to":["a"]}',
    )
    garbage = "CAST(x'ff' AS TEXT)" if database.path else "'null'"
    database.execute(f"INSERT INTO tocsin_outbox (request) VALUES ({garbage})")
    with database.staging() as outbox:
        stage_event(outbox, name, "good")
    drain(rig, database)
    assert events(rig, name) == [("good", 1)]
    held = list(database.source.held())
    assert [row.reason for row in held] == ["invalid"] * 5 + ["unknown_type", "invalid"]
    assert all(f"row {row.id} is held ({row.reason}): {row.detail}" in caplog.text for row in held)
    assert "example.org" not in caplog.text


@only_postgres
def test_the_relay_outlasts_its_database(rig, database, postgres, name, caplog):
    with running(rig.kafka, database):
        postgres.stop()
        try:
            until(lambda: "database cannot be used" in caplog.text)
        finally:
            postgres.start()
        with database.staging() as outbox:
            stage_event(outbox, name, "after")
        emptied(database)
    assert events(rig, name) == [("after", 1)]


@only_sqlite
def test_with_no_verdict_rows_stay_and_none_overtakes(rig, database):
    unattended = rig.beside("unattended")
    unattended.install()
    with database.staging() as outbox:
        outbox.recipient("ada", key="first")
        outbox.notify("news", to="ada", key="second")
    impatient = relay(unattended.kafka, database, timeout=Duration(100))
    with impatient as once, pytest.raises(TimeoutError, match="intake"):
        once.drain()
    assert database.column("reason") == [None, None]
    assert [each.record.key for each in read(unattended.kafka, [topics.OUTBOX])] == ["first"]


@pytest.mark.long
@only_sqlite
def test_the_relay_outlasts_kafka(database, tmp_path, caplog):
    with (
        Broker(tmp_path / "kafka") as broker,
        open_rig(KafkaSettings(broker.servers, partitions=2), tmp_path / "rig") as own,
        running(own.kafka, database),
    ):
        own.start("intake").ready()
        with database.staging() as outbox:
            stage_event(outbox, "s", "before")
        emptied(database)
        broker.stop()
        with database.staging() as outbox:
            stage_event(outbox, "s", "during")
            stage_event(outbox, "s", "also")
        until(lambda: "rows are kept" in caplog.text)
        broker.start()
        own.start("intake")
        emptied(database)
        assert events(own, "s") == [("before", 1), ("during", 2), ("also", 3)]


@only_sqlite
def test_the_commands(rig, database, name, monkeypatch):
    def tocsin(*arguments):
        result = CliRunner().invoke(app, ["relay", *arguments, "--config", str(rig.file)])
        return result.exit_code, result.stdout

    monkeypatch.setenv("TOCSIN_RELAY__URL", database.url)
    database.execute("DROP TABLE tocsin_outbox")
    assert "AUTOINCREMENT" in tocsin("table")[1]
    assert tocsin("table", "--create") == tocsin("table", "--create")
    database.insert('{"op":"cancel","key":"k"}', "?", json.dumps({"op": "cancel", "subject": name}))
    done = rig.run("relay", "--once")
    assert (done.returncode, done.stdout) == (1, "1 relayed, 2 held\n")
    first, _ = map(json.loads, tocsin("held")[1].splitlines())
    assert first == {"id": 1, "key": "k", "reason": "invalid", "detail": "subject: is required"}
    assert tocsin("retry", "1") == (0, "row 1 is waiting again\n")
    assert tocsin("discard", "1", "2") == (1, "row 1 is not a held row\nrow 2 is deleted\n")
    assert database.column("id") == [1]


def test_no_error_shows_the_password(postgres):
    place = f"127.0.0.1:{postgres.port}"
    expected = {
        f"postgresql://nobody:hunter2@{place}/postgres": "does not exist",
        f"postgresql://tocsin:hunter2@{place}/postgres": "there is no table",
        f"postgresql://tocsin@{place}/absent?password=hunter2": "does not exist",
        f"postgresql://tocsin:a@hunter2@{place}/postgres": "%40",
        "postgresql://tocsin:hunter2/postgres": "check its port",
        "mysql://tocsin:hunter2@127.0.0.1/shop": "must be postgresql",
    }
    for url, message in expected.items():
        with pytest.raises((Invalid, DatabaseProblem), match=message) as raised:
            reach(url)
        assert "hunter2" not in str(raised.value)


def reach(url):
    settings = config.loads("", {"TOCSIN_RELAY__URL": url}).relay
    assert "hunter2" not in repr(settings)
    with closing(Source(settings)) as source:
        source.newest()
