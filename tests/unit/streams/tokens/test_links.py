import re

import pytest
from msgspec.structs import replace

from tests.support.decisions import ends, pipeline_with
from tocsin.streams import topics
from tocsin.streams.records.receipts import ConsentChanged
from tocsin.streams.tokens import links

POLICY = 'web.url = "https://n.example.org"\n[types]\npost = {}\nlogin = { essential = true }\n'


def mailed_token(pipeline):
    pipeline.notify("post", to=["ada"], key="first")
    message = pipeline.mail[0].message
    token = re.fullmatch("<https://n.example.org/unsubscribe/(.*)>", message["List-Unsubscribe"])[1]
    assert token in message.get_body("plain").get_content()
    return token


def redeem(pipeline, token, key="click"):
    return pipeline.submit(links.redemption(pipeline.env, token, key)).wait().status


def test_a_mailed_token_turns_its_type_off_and_is_kept_only_as_a_digest():
    pipeline = pipeline_with(POLICY, partitions=5)
    token = mailed_token(pipeline)
    pipeline.advance("365d")

    assert redeem(pipeline, token) == redeem(pipeline, token, "again") == "accepted"
    pipeline.notify("post", to=["ada"], key="second")
    pipeline.notify("login", to=["ada"], key="third")
    assert ends(pipeline)[1:] == [("opted_out", "second"), ("delivered", "third")]
    assert "List-Unsubscribe" not in pipeline.mail[-1].message
    changes = pipeline.records(ConsentChanged, topics.INTENT_RECEIPTS)
    assert [(each.enabled, each.source) for each in changes] == [
        (True, ""),
        (False, "unsubscribe-link"),
    ]
    stored = [
        value for owner in pipeline.runners for row in owner.store.rows.items() for value in row
    ]
    assert token[2:].encode() not in b"".join(
        [*stored, *(o.value for o in pipeline.topics.written)]
    )


def test_a_token_is_kept_under_its_senders_number_and_still_reaches_its_person():
    pipeline = pipeline_with(POLICY, partitions=5)
    token, partition_of = mailed_token(pipeline), pipeline.env.partition_of
    assert int(token[0]) == partition_of("ada") != partition_of("recipient/ada")

    click = links.redemption(pipeline.env, token, "click")
    verdict = pipeline.submit(replace(click, requests=click.requests * 2)).wait()
    assert (verdict.status, "must be alone" in verdict.detail) == ("rejected", True)
    assert [redeem(pipeline, token), redeem(pipeline, token)] == ["accepted", "replayed"]
    pipeline.notify("post", to=["ada"], key="second")
    assert ends(pipeline)[-1] == ("opted_out", "second")


def test_a_wrong_or_expired_token_changes_nothing():
    pipeline = pipeline_with(POLICY)
    token = mailed_token(pipeline)

    assert redeem(pipeline, token[:2] + "A" * 43) == "rejected"
    assert ends(pipeline) == [("delivered", "first")]
    assert redeem(pipeline, "9" + token) == "rejected"
    assert links.redemption(pipeline.env, token + "x", "k") is None
    pipeline.advance("366d")
    assert redeem(pipeline, token) == "rejected"


def test_a_token_does_not_bring_an_erased_person_back():
    pipeline = pipeline_with(POLICY)
    token = mailed_token(pipeline)
    pipeline.erase("ada")

    assert redeem(pipeline, token) == "accepted"
    pipeline.notify("post", to=["ada"], key="second")
    assert ends(pipeline)[-1] == ("unknown_recipient", "second")


@pytest.mark.parametrize(
    ("scope", "end"), [("push", "delivered"), ("email", "opted_out"), ("all", "opted_out")]
)
def test_a_tokens_scope(scope, end):
    pipeline = pipeline_with(POLICY)
    home = pipeline.env.partition_of("recipient/ada")
    token, grant = links.unsubscribe_token(pipeline.env, home, "ada", scope)
    pipeline.produce(topics.OUTBOX, "recipient/ada", pipeline.env.codec.encode(grant))

    assert redeem(pipeline, token) == "accepted"
    pipeline.notify("post", to=["ada"], key="p")
    assert ends(pipeline) == [(end, "p")]


def test_an_acknowledge_token_cannot_be_altered_and_expires():
    vault, alert = pipeline_with().env.vault, links.Alert("ada", "incident/3")
    token = links.acknowledge_token(vault, alert, 0)

    assert links.acknowledged(vault, token, 1) == alert
    assert links.acknowledged(vault, token, links.ACKNOWLEDGE_WITHIN_MS) is None
    for forged in token[1:], token[:-1], token.partition(".")[0], "é.é", "":
        assert links.acknowledged(vault, forged, 1) is None


@pytest.mark.parametrize(
    ("reason", "login"), [("bounce", "no_destination"), ("complaint", "delivered")]
)
def test_a_suppression_covers_everyone_at_the_address_until_it_is_lifted(reason, login):
    pipeline = pipeline_with(POLICY, people=("ada", "bob", "cy"))
    pipeline.recipient("bob", email="ada@example.org", email_verified=True)
    pipeline.suppress("ada@EXAMPLE.org", reason)
    pipeline.notify("post", to=["ada", "bob", "cy"], key="p")
    pipeline.notify("login", to=["ada"], key="l")
    pipeline.recipient("ada", email_bounced=False)
    pipeline.notify("post", to=["ada"], key="q")

    assert {
        (line.recipient, *line.keys): line.reason or "delivered" for line in pipeline.outcomes
    } == {
        ("ada", "p"): "no_destination",
        ("bob", "p"): "no_destination",
        ("cy", "p"): "delivered",
        ("ada", "l"): login,
        ("ada", "q"): "delivered",
    }
