"""A channel's description is all that the decisions need."""

import json
from itertools import count
from types import SimpleNamespace

import pytest

from tests.support.channels import plug_ins
from tests.support.decisions import ends, owner_of, pipeline_with, tables
from tests.support.projected import Projected
from tocsin import config
from tocsin.connectors.kafka import copying
from tocsin.staging.lines import from_line, to_line
from tocsin.streams import topics
from tocsin.streams.channels import MAX_DEVICES, ChannelRules
from tocsin.streams.errors import Invalid
from tocsin.streams.records.receipts import ConsentChanged
from tocsin.streams.records.requests import Submission
from tocsin.streams.requests.lines import to_submission
from tocsin.streams.tokens import links
from tocsin.testing import Pipeline

POLICY = """[types]
page = { channels = ["pager"] }
code = { channels = ["pager"], essential = true }
chat = { channels = ["pager"], remind = true }
slow = { channels = ["pager"], window = "5m" }
buzz = { channels = ["watch"] }
"""
NUMBER = "+447700900123"
ON = {"enabled": True}


@pytest.fixture
def pipeline():
    with plug_ins():
        pipeline = pipeline_with(POLICY)
        pager = {"address": "+44 7700 900123", "verified": True}
        pipeline.recipient(
            "ada", destinations={"pager": pager}, preferences={"pager": ON, "watch": ON}
        )
        yield pipeline


def tell(pipeline, type, key, to="ada"):
    pipeline.notify(type, to=to, key=key)
    return ends(pipeline)[-1][0]


def test_opt_in_address_and_verification_are_each_needed(pipeline):
    pipeline.recipient("bob")
    reasons = [tell(pipeline, "page", "1", "bob")]
    for n, change in enumerate(
        [
            {"preferences": {"pager": ON}},
            {"destinations": {"pager": "+1 555"}},
            {"destinations": {"pager": {"verified": True}}},
            {"destinations": {"pager": "+1 556"}},
            {"destinations": {"pager": {"address": None, "verified": True}}},
        ]
    ):
        assert pipeline.recipient("bob", **change).wait().status == "accepted"
        reasons.append(tell(pipeline, "page", f"k{n}", "bob"))
    none = "no_destination"
    assert reasons == ["opted_out", none, none, "delivered", none, none]
    assert [sent.address for sent in pipeline.sent("pager")] == ["+1555"]


def test_a_dead_address_is_suppressed_for_every_holder_and_on_no_other_channel(pipeline):
    pipeline.script("pager", "bounce")
    assert tell(pipeline, "page", "1") == "permanent"
    pipeline.recipient("bob", destinations={"pager": NUMBER})
    assert tell(pipeline, "code", "2", "bob") == "no_destination"
    pipeline.reconfigure(POLICY + "mail = {}")
    assert tell(pipeline, "mail", "3") == "delivered"

    pipeline.recipient("ada", destinations={"pager": {"suppressed": False}})
    assert tell(pipeline, "code", "4", "bob") == "delivered"
    pipeline.suppress("+44 7700 900123", "complaint", channel="pager")
    assert (tell(pipeline, "page", "5"), tell(pipeline, "code", "6")) == (
        "no_destination",
        "delivered",
    )


def test_a_code_never_follows_a_change_of_number(pipeline):
    with pipeline.holding("pager"):
        pipeline.notify("code", to="ada", key="1")
        pipeline.recipient("ada", destinations={"pager": "+1555"})
    assert (ends(pipeline), pipeline.sent("pager")) == ([("address_changed", "1")], [])


def test_reminders_and_the_digest_follow_the_channels_own_preferences(pipeline):
    times = {"delayMinutes": 10, "repeatHours": 1, "maxReminders": 2}
    pipeline.recipient("ada", preferences={"pager": times, "digest": ON})
    start = pipeline.now
    for type in "chat", "page":
        pipeline.notify(type, to="ada", key=type)
    pipeline.advance("2d")
    assert [(sent.at - start) // 60_000 for sent in pipeline.sent("pager")] == [10, 70, 9 * 60]


def test_its_unsubscribe_token_turns_off_that_channel_alone(pipeline):
    home = pipeline.env.partition_of("recipient/ada")
    token, grant = links.unsubscribe_token(pipeline.env, home, "ada", "pager")
    pipeline.submit(Submission("tocsin", "recipient/ada", "grant", (grant,)))
    pipeline.submit(links.redemption(pipeline.env, token, "click"))
    last = pipeline.records(ConsentChanged, topics.INTENT_RECEIPTS)[-1]
    assert (last.setting, last.enabled, last.source) == ("pager.enabled", False, "unsubscribe-link")
    assert tell(pipeline, "page", "1") == "opted_out"


def test_each_device_gets_the_message_and_a_dead_one_is_removed(pipeline):
    def add(token):
        return pipeline.recipient("ada", destinations={"watch": token}).wait()

    tokens = [f"token-{n}" for n in range(MAX_DEVICES)]
    assert {add(token).status for token in (*tokens, tokens[0])} == {"accepted"}
    assert add("one more").detail == "watch: a person has at most 10 devices; remove one first"
    pipeline.script("watch", "bounce")
    pipeline.notify("buzz", to="ada", key="1")
    dead, *alive = (sent.address for sent in pipeline.providers["watch"].attempts)
    assert sorted([dead, *alive]) == tokens

    assert add("one more").status == "accepted"
    pipeline.notify("buzz", to="ada", key="2")
    assert {sent.address for sent in pipeline.sent("watch")[9:]} == {*alive, "one more"}
    add(None)
    assert tell(pipeline, "buzz", "3") == "no_destination"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"destinations": {"pigeon": "loft"}}, "destinations.pigeon: is not a channel; must be"),
        ({"destinations": {"pager": "call me"}}, "pager: must be a phone number"),
        ({"destinations": {"push": "call me"}}, "push: must be a JSON object with"),
        ({"destinations": {"desktop": "mine"}}, "destinations.desktop.address: has no meaning"),
        ({"destinations": {"watch": {"verified": True}}}, "destinations.watch.verified: has no"),
        ({"destinations": {"watch": {"suppressed": True}}}, "destinations.watch.suppressed: has"),
        ({"preferences": {"pigeon": ON}}, "preferences.pigeon: unknown field; allowed here:"),
        ({"preferences": {"watch": {"repeatHours": 1}}}, "preferences.watch.repeatHours: unknown"),
        ({"preferences": {"types": {"a": {"pigeon": False}}}}, "preferences.types.a.pigeon: must"),
    ],
)
def test_intake_rejects_what_no_installed_channel_takes(pipeline, change, cause):
    verdict = pipeline.recipient("ada", **change).wait()
    assert (verdict.reason, verdict.detail[: len(cause)]) == ("invalid", cause)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"destinations": {"ada@example.org": "x"}}, "destinations: needs a channel's name"),
        ({"destinations": {1: "x"}}, "destinations: needs a channel's name"),
        ({"destinations": ["pager"]}, "destinations: must be an object"),
        ({"destinations": {"pager": 7}}, "destinations.pager.address: must be a string"),
        ({"destinations": {"pager": {"adress": "1"}}}, "destinations.pager.adress: unknown field"),
        ({"destinations": {"pager": "1" * 5000}}, "destinations.pager: must be a string of 1 to"),
        ({"destinations": {f"c{n}": "x" for n in range(17)}}, "destinations: names more than 16"),
        ({"destinations": {"email": "a@b.org"}, "email": "c@d.org"}, "destinations.email: is also"),
    ],
)
def test_a_client_refuses_what_no_channel_could_take(pipeline, change, cause):
    with pytest.raises(Invalid, match=f"^{cause}"):
        pipeline.recipient("ada", **change)


def test_a_policy_cannot_name_an_unknown_channel():
    with pytest.raises(Invalid, match=r"^types\.a\.channels\[1\]: is not a channel; must"):
        config.loads('types.a.channels = ["email", "pigeon"]')
    with pytest.raises(Invalid, match=r"^types\.a\.escalate\[0\]\.channels\[0\]: is not"):
        config.loads('types.a.escalate = [{ after = "1m", channels = ["pigeon"] }]')


@pytest.mark.parametrize("name", ["Pager", "a.b", "", "quiet", "all", "scheduler"])
def test_a_channel_cannot_have_a_name_that_means_something_else(name):
    with pytest.raises(Invalid, match=r"^name: "):
        ChannelRules(name, "Label")


@pytest.mark.parametrize(
    "line",
    [
        {"op": "recipient", "id": "a", "destinations": {"pager": "1", "watch": None}},
        {"op": "recipient", "id": "a", "destinations": {"pager": {"verified": False}}},
        {"op": "suppress", "channel": "pager", "address": "1"},
    ],
)
def test_a_line_survives_the_database_outbox(line):
    submission = to_submission(json.loads(json.dumps(line)), lambda: "key")
    assert from_line(to_line(submission).encode(), "") == submission


def test_a_destination_is_readable_only_in_the_outbox_and_ends_with_its_person(pipeline, tmp_path):
    secrets = NUMBER.encode(), b"watch-token"
    pipeline.recipient("ada", destinations={"watch": "watch-token"})
    assert (tell(pipeline, "page", "1"), tell(pipeline, "buzz", "2")) == ("delivered",) * 2
    model = Projected(pipeline, tmp_path).catch_up()
    assert model.people.get("ada").on("pager").verified
    stored = [each.value for each in pipeline.topics.written if each.topic != topics.OUTBOX]
    stored += [b"".join(row) for owner in pipeline.runners for row in owner.store.rows.items()]
    stored += [file.read_bytes() for file in tmp_path.iterdir()]
    assert not [secret for secret in secrets if any(secret in data for data in stored)]

    pipeline.erase("ada")
    assert not {"recipient", "address", "profile", "key"} & tables(pipeline)
    assert model.catch_up().people.get("ada") is None
    pipeline.recipient("ada", preferences={"pager": ON, "watch": ON})
    assert (tell(pipeline, "page", "3"), tell(pipeline, "buzz", "4")) == ("no_destination",) * 2
    model.close()


def test_people_move_to_another_installation_with_every_destination(pipeline, monkeypatch):
    def rows_now(_, topic, number, table=b""):
        if topic == topics.KEYS:
            written = (each for each in pipeline.topics.written if each.topic == topic)
            return {(each.key.decode(),): each.value for each in written}
        rows = owner_of(pipeline, "scheduler", "ada").store.rows.items()
        found = ((key.removeprefix(table), row) for key, row in rows if key.startswith(table))
        return {tuple(key.decode().split("\0")[:-1]): row for key, row in found}

    pipeline.recipient("ada", destinations={"watch": {"address": "token", "label": "Left"}})
    pipeline.suppress(NUMBER, "complaint", channel="pager")
    monkeypatch.setattr(copying, "rows_now", rows_now)
    other, keys = pipeline_with(POLICY, people=()), map(str, count())
    for line in copying.enrolments(SimpleNamespace(partitions=1), pipeline.env.vault, pytest.fail):
        assert other.submit(to_submission(line, lambda: next(keys))).wait().status == "accepted"

    ended = [tell(other, type, type) for type in ("page", "code", "buzz")]
    assert ended == ["no_destination", "delivered", "delivered"]
    other.recipient("ada", destinations={"pager": {"suppressed": False}})
    assert tell(other, "page", "lifted") == "delivered"
    assert {each.address for each in other.sent("pager") + other.sent("watch")} == {NUMBER, "token"}


def use(pipeline, *names):
    channels = {name: pipeline.env.installed[name] for name in names}
    pipeline.env = pipeline.env._replace(channels=channels)
    pipeline.reconfigure(POLICY)


@pytest.mark.parametrize(("enabled", "end"), [(True, "delivered"), (False, "channel_not_in_use")])
def test_a_message_waits_a_day_for_a_channel_that_has_no_topics(pipeline, enabled, end):
    pipeline.notify("slow", to="ada", key="in a window")
    use(pipeline, "email")
    before = len(pipeline.topics.written)
    pipeline.notify("page", to="ada", key="new")
    pipeline.notify("page", to="ada", key="withdrawn")
    pipeline.cancel("withdrawn")
    pipeline.recipient("ada", preferences={"locale": "de"})
    pipeline.advance("22h")
    assert ends(pipeline) == [("cancelled", "withdrawn")]
    assert not [each for each in pipeline.topics.written[before:] if "pager" in each.topic]

    if enabled:
        use(pipeline, "email", "pager")
    pipeline.advance("2h")
    assert sorted(ends(pipeline)[1:]) == [(end, "in a window"), (end, "new")]
    assert "window" not in tables(pipeline)


def test_a_person_outlasts_a_channel_that_is_uninstalled(pipeline):
    with pipeline.holding("pager"):
        pipeline.notify("page", to="ada", key="with its sender")
        pipeline.notify("chat", to="ada", key="waiting")
        email = {"email": pipeline.env.installed["email"]}
        for owner in pipeline.runners:
            owner.env = pipeline.env._replace(installed=email, channels=email)
            owner.restart()
        assert pipeline.recipient("ada", preferences={"locale": "de"}).wait().status == "accepted"
        pipeline.advance("10d")
        assert ends(pipeline) == [("channel_not_in_use", "waiting"), ("lost", "with its sender")]
        pipeline.reconfigure(POLICY)
    assert tell(pipeline, "page", "reinstalled") == "delivered"


def test_a_test_message_needs_no_opt_in_or_listed_type_and_takes_one_channel():
    pipeline = Pipeline('types.ping.channels = ["desktop", "sms"]', partitions=1)
    pipeline.recipient("ada", email="ada@example.org", phone="+447700900123")
    for channel in "desktop", "email", "sms":
        pipeline.notify(f"tocsin.test.{channel}", to=["ada"], key=channel)
    found = [(each.channel, each.outcome, each.keys) for each in pipeline.outcomes]
    assert found == [(name, "delivered", [name]) for name in ("desktop", "email", "sms")]


def test_a_channel_has_a_sender_only_once_a_type_lists_it():
    pipeline = Pipeline(partitions=1)
    assert [each.role.name for each in pipeline.runners] == ["intake", "scheduler", "email"]
    pipeline.reconfigure('types.news.channels = ["sms"]')
    pipeline.recipient("ada", phone="+447700900123", preferences={"sms": {"enabled": True}})
    pipeline.notify("news", to="ada", key="1")
    assert len(pipeline.sent("sms")) == 1
