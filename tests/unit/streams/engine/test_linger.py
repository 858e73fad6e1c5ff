"""When commits are paced, and which input may wait."""

import random

import pytest

from tests.support.decisions import pipeline_with
from tocsin.streams import topics
from tocsin.streams.engine.linger import (
    CLIENT_PERIOD_MS,
    CLIENT_URGENT_PERIOD_MS,
    FREE_PER_S,
    MOST_FREE,
    PERIOD_MS,
    ClientLinger,
    Linger,
)
from tocsin.streams.engine.partition import Entry
from tocsin.streams.records.requests import Event, Notify, Submission, Withdraw, WithdrawalKind

NOW = 1_800_000_000_000
POLICY = 'types = { news = {}, page.priority = "urgent", code.essential = true }'


def test_a_flurry_and_a_slow_trickle_never_wait():
    linger = Linger(0)
    times = [NOW] * MOST_FREE + [NOW + n * 1000 // FREE_PER_S for n in range(1, 200)]
    for now in times:
        assert not linger.is_under_load(now)
        linger.committed(now)


@pytest.mark.parametrize("seed", range(5))
def test_steady_traffic_costs_each_partition_one_commit_a_period(seed):
    rng, linger, due, commits = random.Random(seed), Linger(200), {}, []
    for now in range(NOW, NOW + 30 * PERIOD_MS, 10):
        due.setdefault(rng.randrange(12), linger.ends_at(now))
        for partition, at in list(due.items()):
            if at <= now or not linger.is_under_load(now):
                assert at - now < PERIOD_MS
                del due[partition]
                linger.committed(now)
                commits.append(now)

    assert sum(at >= NOW + 10 * PERIOD_MS for at in commits) == 20 * 12
    assert not linger.is_under_load(now + 2 * PERIOD_MS)


def test_the_scheduler_commits_just_after_intake_so_the_waits_do_not_add_up():
    intake, scheduler = Linger(0), Linger(200)
    for submitted in range(NOW + 1, NOW + PERIOD_MS, 97):
        assert scheduler.ends_at(intake.ends_at(submitted) + 30) == NOW + PERIOD_MS + 200


@pytest.mark.parametrize(
    ("ordinary", "period"), [(True, CLIENT_PERIOD_MS), (False, CLIENT_URGENT_PERIOD_MS)]
)
def test_a_busy_client_commits_once_a_period_and_in_time_for_intake(ordinary, period):
    linger = ClientLinger()
    assert linger.wait_ms(ordinary, NOW - 7) == 1
    due = {now + linger.wait_ms(ordinary, now) for now in range(NOW, NOW + PERIOD_MS - 50, 7)}
    assert len(due) == PERIOD_MS // period
    assert max(due) < NOW + PERIOD_MS


def test_a_client_sends_a_lone_urgent_batch_at_once_however_many_others_it_has():
    linger = ClientLinger()
    for now in range(NOW, NOW + PERIOD_MS, 5):
        linger.wait_ms(True, now)
        assert now % 100 or linger.wait_ms(False, now) == 1


@pytest.mark.parametrize(
    ("requests", "reply_to", "unawaited", "waits"),
    [
        ([Event("paid"), Notify("news")], "client/1", True, True),
        ([Notify("news")], "", False, True),
        ([Notify("news")], "client/1", False, False),
        ([Notify("news"), Notify("page")], "", True, False),
        ([Notify("code")], "", True, False),
        ([Notify("news", priority="urgent")], "", True, False),
        ([Withdraw(WithdrawalKind.CANCEL)], "", True, False),
    ],
)
def test_only_ordinary_requests_that_nobody_awaits_wait(requests, reply_to, unawaited, waits):
    pipeline = pipeline_with(POLICY)
    intake = next(each for each in pipeline.runners if each.role.name == "intake").partition
    value = pipeline.env.codec.encode(Submission("shop", "s", "k", requests, reply_to=reply_to))

    since = intake.waiting_since(Entry(topics.OUTBOX, 0, b"s", value, unawaited), NOW)

    assert since == (NOW if waits else None)
    assert intake.waiting_since(Entry(topics.OUTBOX, 0, b"s", value[:20], True), NOW) is None
