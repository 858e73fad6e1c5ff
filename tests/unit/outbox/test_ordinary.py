"""A client learns from intake which of its batches may linger."""

import pytest

from tests.support.decisions import pipeline_with
from tocsin.outbox.ordinary import ASK_EVERY_S, TRUSTED_S, OrdinaryTypes
from tocsin.streams import topics
from tocsin.streams.records.requests import (
    Event,
    Notify,
    Ordinary,
    Submission,
    Withdraw,
    WithdrawalKind,
)

POLICY = 'types = { news = {}, page.priority = "urgent", code.essential = true }'
NEWS, PAGE, CODE = (Notify(type, ("ada",)) for type in ("news", "page", "code"))


def batch(*requests, **fields):
    return Submission("shop", "s", "k", requests, **fields)


@pytest.mark.parametrize(
    ("requests", "ask", "answers"),
    [
        ((NEWS, PAGE, CODE), True, [("news",)]),
        ((Notify("page", ("ada",), priority="low"),), True, []),
        ((NEWS,), False, []),  # a released client could not read it
    ],
)
def test_intake_names_the_ordinary_types_only_when_it_is_asked(requests, ask, answers):
    pipeline = pipeline_with(POLICY)
    assert pipeline.submit(batch(*requests, ask_ordinary=ask)).wait().status == "accepted"
    assert [each.types for each in pipeline.records(Ordinary, topics.VERDICTS)] == answers


def test_asking_does_not_make_a_replay_a_collision():
    pipeline = pipeline_with(POLICY)
    pipeline.submit(batch(NEWS, ask_ordinary=True)).wait()
    assert pipeline.submit(batch(NEWS)).wait().status == "replayed"


@pytest.mark.parametrize(
    ("requests", "lingers"),
    [
        ((Event("paid"), NEWS), True),
        ((NEWS, PAGE), False),
        ((Notify("news", priority="urgent"),), False),
        ((NEWS, Withdraw(WithdrawalKind.CANCEL)), False),
    ],
)
def test_only_events_and_the_types_that_intake_named_may_linger(requests, lingers):
    types = OrdinaryTypes()
    assert types.should_ask(batch(NEWS, PAGE), 1)
    assert not types.covers(batch(*requests), 1)
    types.hear(Ordinary(("news",)), 1)
    assert types.covers(batch(*requests), 2) == lingers


def test_a_type_is_asked_about_again_and_stops_lingering_if_no_answer_comes():
    types = OrdinaryTypes()
    assert types.should_ask(batch(NEWS), 1)
    types.hear(Ordinary(("news",)), 1)
    assert not types.should_ask(batch(NEWS), ASK_EVERY_S)
    assert types.should_ask(batch(NEWS), 1 + ASK_EVERY_S)
    assert types.covers(batch(NEWS), TRUSTED_S)
    assert not types.covers(batch(NEWS), 1 + TRUSTED_S)
