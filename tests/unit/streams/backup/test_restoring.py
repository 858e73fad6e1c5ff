"""What a restored installation knows, with more partitions than the old one and with fewer."""

import re
from collections import Counter
from functools import partial

import pytest

from tests.support import backups
from tests.support.backups import back_up
from tests.support.decisions import (
    audit,
    ends,
    opt_in,
    owner_of,
    pipeline_with,
    settle,
    tables,
    unsettled,
)
from tests.support.projected import Projected
from tests.support.reviews import Office, draft, packet
from tocsin.streams import topics
from tocsin.streams.commands.registry import APPROVE
from tocsin.streams.records.base import HOUR
from tocsin.streams.records.controls import Pause
from tocsin.streams.records.decisions import Disposition
from tocsin.streams.records.requests import LinkAction, Submission
from tocsin.streams.tokens import links

POLICY = """
[web]
url = "https://example.org"
[types.news]
[types.slow]
window = "1h"
[types.page]
priority = "urgent"
ack_within = "10m"
max_repeats = 3
"""
PEOPLE = ("ada", "bob", "cy", "di@example.org")
OFF = {"email": {"enabled": False}}
LATER = "2027-01-01T03:00:00Z"


@pytest.fixture
def old():
    pipeline = pipeline_with(POLICY, PEOPLE[:3], partitions=3)
    on = {"email": {"enabled": True}}
    pipeline.recipient(PEOPLE[3], email=PEOPLE[3], email_verified=True, preferences=on)
    return pipeline


@pytest.fixture(params=[2, 7])
def restored(request):
    return partial(backups.restored, partitions=request.param)


def mailed(pipeline):
    return sorted(mail.job.recipient for mail in pipeline.mail)


def reasons(pipeline, key):
    return sorted(end[0] for end in ends(pipeline) if key in end[1:])


def token_in(mail, kind):
    return re.search(rf"/{kind}/([\w.-]+)", mail.message.get_body(["plain"]).get_content())[1]


def test_people_keep_their_choices_audiences_tenants_and_details(old, restored):
    old.recipient("ada", name="Ada Lovelace")
    old.recipient("bob", preferences=OFF, producer="tocsin")
    old.suppress("cy@example.org", "complaint")
    old.suppress("nobody@example.org")
    old.tenant("acme", name="Acme", preferences={"types": {"slow": {"email": False}}})
    for id in PEOPLE:
        old.subscribe(id, "all")
    old.notify("slow", to=[PEOPLE[3]], actor="ada", key="before")
    new = restored(old, send_pending=True)
    new.recipient("bob", preferences={"email": {"enabled": True}})
    opt_in(new, "nobody")
    new.tenant("acme", color="#112233")
    new.notify("news", audience="all", to=["nobody"], tenant="acme", key="k")
    assert reasons(new, "k") == [*["delivered"] * 2, *["no_destination"] * 2, "opted_out"]
    assert {(mail.job.tenant.name, mail.job.tenant.color) for mail in new.mail} == {
        ("Acme", "#112233")
    }
    new.advance("1h")
    assert "Ada Lovelace" in new.mail[-1].message.get_body(["plain"]).get_content()
    assert audit(new) == []


def test_a_repeated_batch_is_still_a_replay_and_versions_go_on(old, restored):
    for subject in "abcde":
        for key in "one", "two":
            old.notify("news", to=["ada"], subject=subject, key=key)
    old.recipient("eve", key="enrol", preferences=OFF)
    old.cancel("a", key="everywhere")
    new = restored(restored(old), partitions=4)
    again = [
        new.notify("news", to=["ada"], subject=s, key=k) for s in "abcde" for k in ("one", "two")
    ]
    again += [new.recipient("eve", key="enrol", preferences=OFF), new.cancel("a", key="everywhere")]
    assert {each.wait().status for each in again} == {"replayed"}
    assert new.notify("news", to=["ada"], subject="b", key="three").wait().receipt.version == 3
    assert len(new.mail) == 1


def test_unsubscribe_links_outlast_two_restores(old, restored):
    old.notify("news", to=PEOPLE, key="before")
    new = restored(restored(old), partitions=4)
    for number, mail in enumerate(old.mail):
        redemption = links.redemption(new.env, token_in(mail, "unsubscribe"), f"click-{number}")
        assert new.submit(redemption).wait().status == "accepted"
    assert new.submit(links.redemption(new.env, f"9.{'a' * 43}", "k")).wait().status == "rejected"
    new.notify("news", to=PEOPLE, key="after")
    assert reasons(new, "after") == ["opted_out"] * 4


def test_a_link_that_was_used_before_the_backup_can_still_undo_that(old, restored):
    old.notify("news", to=PEOPLE, key="before")
    tokens = [token_in(mail, "unsubscribe") for mail in old.mail]
    for number, token in enumerate(tokens):
        old.submit(links.redemption(old.env, token, f"stop-{number}")).wait()
    new = restored(restored(old), partitions=4)
    new.notify("news", to=PEOPLE, key="stopped")
    for number, token in enumerate(tokens):
        new.submit(links.redemption(new.env, token, f"undo-{number}", LinkAction.UNDO)).wait()
    new.notify("news", to=PEOPLE, key="undone")
    assert reasons(new, "stopped") == ["opted_out"] * 4
    assert len(new.mail) == 4


def test_an_alert_goes_on_until_its_old_link_acknowledges_it_and_is_then_cleared(old, restored):
    for id in PEOPLE:
        old.notify("page", to=[id], subject=f"disk/{len(id)}{id[0]}", key="k")
    new = restored(old)
    new.advance("10m")
    assert mailed(new) == sorted(PEOPLE)
    for mail in old.mail:
        alert = links.acknowledged(new.env.vault, token_in(mail, "acknowledge"), new.now)
        new.submit(Submission("tocsin", alert.subject, "ack", (alert.acknowledgement,)))
    new.advance("1h")
    assert len(new.mail) == 4
    new.resolve("disk/3a")
    assert [(each.job.recipient, each.job.items[0].kind) for each in new.mail[4:]] == [
        ("ada", "all_clear")
    ]


def test_a_link_from_after_the_backup_acknowledges_no_new_alert(old, restored):
    backup = back_up(old)
    for number in range(5):
        old.notify("page", to=["ada"], subject="disk", key=f"k{number}")
        old.resolve("disk")
    old.notify("page", to=["ada"], subject="disk", key="last")
    alert = links.acknowledged(old.env.vault, token_in(old.mail[-1], "acknowledge"), old.now)
    new = restored(old, backup)
    new.notify("page", to=["ada"], subject="disk", key="new")
    new.submit(Submission("tocsin", alert.subject, "ack", (alert.acknowledgement,)))
    new.advance("10m")
    assert len(new.mail) == 2


def test_pauses_silences_and_quarantines_hold(old, restored):
    old.quarantine("held")
    old.notify("news", to=["ada"], subject="held", key="kept")
    old.quarantine("own", "bob")
    old.silence("slow", until=LATER)
    pause = old.env.codec.encode(Pause("email", True, old.now))
    old.produce(topics.CONTROLS, "email", pause, 0)
    new = restored(old)
    new.notify("news", to=PEOPLE, subject="held", key="all")
    new.notify("news", to=["bob"], subject="own", key="own")
    new.notify("slow", to=["ada"], key="quiet")
    assert [end[0] for end in ends(new)] == [*["quarantined"] * 5, "silenced"]
    new.release("held")
    assert new.mail == []
    for number in range(new.env.partitions):
        new.produce("journal.urgent", "", new.env.codec.encode(Pause("email", False, 0)), number)
    assert mailed(new) == sorted(["ada", *PEOPLE])


def test_pending_work_awaits_an_operator_who_can_send_it(old, restored):
    old.subscribe("ada", "operators")
    old.notify("slow", to=PEOPLE, key="k")
    new = restored(old)
    new.advance("2h")
    assert (reasons(new, "k"), new.mail) == (["restored"] * 4, [])
    for notice in unsettled(new):
        assert settle(new, notice, Disposition.ABSENT).status == "accepted"
    new.advance("2h")
    assert mailed(new) == sorted(PEOPLE)
    assert audit(new) == []


def test_a_large_window_and_a_broadcast_under_way_are_held_whole(old):
    for number in range(6):
        with old.batch(key=f"k{number}") as batch:
            for _ in range(100):
                batch.notify("slow", to=["ada"])
    crowd = [f"p{number}" for number in range(60)]
    for id in crowd:
        opt_in(old, id)
        old.subscribe(id, "all")
    with old.holding("scheduler"):
        old.notify("slow", audience="all", key="crowd")
        scheduler = owner_of(old, "scheduler", "ada")
        with scheduler.transaction() as tx:
            scheduler.partition.feed(tx, scheduler.unread("journal.normal"))
        assert "broadcast" in tables(old)
        new = backups.restored(old)
    held = Counter[str]()
    for notice in unsettled(new):
        held[notice.recipient] += notice.count
    assert (held, audit(new)) == ({"ada": 600, **dict.fromkeys(crowd, 1)}, [])


def test_an_erasure_outlasts_two_restores(old, restored):
    old.notify("news", to=["ada"], key="k")
    since = old.erase("ada").wait().receipt.accepted_at
    new = restored(restored(old), partitions=4)
    opt_in(new, "ada")
    new.submit(links.redemption(new.env, token_in(old.mail[0], "unsubscribe"), "click"))
    new.advance("1m")
    new.notify("news", to=["ada"], key="after")
    assert [mail.job.since for mail in new.mail] == [since]


def test_an_open_unknown_is_settled_by_its_old_message_id(old, restored):
    old.script("email", *["ambiguous"] * 4)
    old.notify("news", to=PEOPLE, key="k")
    new = restored(restored(old), partitions=4)
    new.providers["email"].attempts += old.providers["email"].attempts
    notices = unsettled(new)
    assert {each.job_id for each in notices} == {each.job_id for each in unsettled(old)}
    new.erase("ada")
    verdicts = {it.recipient: settle(new, it, Disposition.APPLIED).status for it in notices}
    assert sorted(verdicts.values()) == [*["accepted"] * 3, "rejected"]
    assert (verdicts["ada"], unsettled(new), audit(new)) == ("rejected", [], [])


def test_what_is_not_yet_due_is_sent_on_time_and_can_be_cancelled(old, restored):
    for id in PEOPLE:
        old.subscribe(id, "all")
    later, soon = LATER, "2027-01-01T00:02:00Z"
    for subject, at in ("sent", later), ("cancelled", later), ("came due", soon):
        old.notify("news", to=["ada"], audience="all", actor="bob", key=subject, not_before=at)
    backup = back_up(old)
    old.advance("1h")
    new = restored(old, backup)
    new.cancel("cancelled")
    new.advance("1d")
    assert reasons(new, "came due") == ["restored"] * 3
    assert reasons(new, "cancelled") == ["cancelled"] * 3
    assert {mail.at for mail in new.mail} == {old.now + 2 * HOUR}
    assert mailed(new) == ["ada", "cy", PEOPLE[3]]
    assert audit(new) == []


def test_repeats_that_came_due_since_the_backup_are_held(old, restored):
    old.notify("page", to=["ada"], key="k")
    backup = back_up(old)
    old.advance("25m")
    new = restored(old, backup)
    new.advance("1h")
    assert (len(old.mail), reasons(new, "k")) == (3, ["delivered", "restored", "restored"])


def test_giving_up_a_held_repeat_leaves_the_alert_escalating(old, restored):
    old.notify("page", to=["ada"], key="k")
    backup = back_up(old)
    old.advance("15m")
    new = restored(old, backup)
    [notice] = unsettled(new)
    assert settle(new, notice, Disposition.ABANDONED).status == "accepted"
    new.advance("1h")
    assert mailed(new) == ["ada"] * 2


def test_send_pending_still_holds_an_attempt_that_had_begun(old, restored):
    with old.holding("email"):
        old.notify("news", to=["ada"], key="begun")
        sender = next(
            r for r in old.runners if r.role.name == "email" and r.unread("send.email.normal")
        )
        with sender.transaction() as tx:
            assert sender.partition.feed(tx, sender.unread("send.email.normal"))
        old.notify("news", to=["bob"], key="queued")
        new = restored(old, send_pending=True)
    assert sorted(ends(new)) == [("delivered", "queued"), ("restored", "begun")]


def test_a_read_model_settles_and_withholds(old, restored, tmp_path):
    old.script("email", "ambiguous")
    old.notify("news", to=["ada"], key="resent")
    old.notify("slow", to=["ada"], key="sent")
    old.notify("slow", to=["bob"], key="cancelled")
    old.notify("page", to=["ada"], key="acknowledged")
    old.subscribe("ada", "all")
    old.notify("news", audience="all", key="called off", not_before=LATER)
    with old.holding("intake"):
        old.notify("news", to=["ada"], key="unread")
        backup = back_up(old)
    settle(old, unsettled(old)[0], Disposition.ABSENT)
    old.cancel("cancelled")
    old.cancel("called off")
    old.ack("acknowledged", "ada")
    old.recipient("bob", preferences=OFF)
    old.suppress("cy@example.org", "complaint")
    old.erase(PEOPLE[3])
    opt_in(old, "eve")
    old.recipient("eve", preferences=OFF, producer="tocsin")
    old.advance("1h")
    model = Projected(old, tmp_path).catch_up()
    model.close()
    new = restored(old, backup, model=model)
    new.advance("1d")
    assert sorted(ends(new)) == [
        ("cancelled", "called off"),
        ("cancelled", "cancelled"),
        ("confirmed_absent", "resent"),
        ("delivered", "sent"),
        ("delivered", "unread"),
    ]
    assert (unsettled(new), new.mail, audit(new)) == ([], [], [])
    opt_in(new, "eve")
    new.notify("news", to=[*PEOPLE, "eve"], key="k")
    expected = ["delivered", "no_destination", "opted_out", "opted_out", "unknown_recipient"]
    assert reasons(new, "k") == expected


@pytest.mark.parametrize(
    "change", [{"email": {"enabled": None}}, {"tenants": {"a.io": {"email": {"enabled": False}}}}]
)
def test_a_read_model_keeps_any_withdrawal_of_consent(old, tmp_path, change):
    backup = back_up(old)
    old.recipient("bob", preferences=change)
    model = Projected(old, tmp_path).catch_up()
    model.close()
    new = backups.restored(old, backup, model=model)
    new.notify("news", to=["ada", "bob"], tenant="a.io", key="k")
    assert (mailed(new), reasons(new, "k")) == (["ada"], ["delivered", "opted_out"])


def test_a_review_can_still_be_decided(tmp_path, restored):
    office = Office(tmp_path)
    waiting = office.accept("packet", packet(drafts=[draft()]))
    before = office.record(waiting)
    office.pipeline = restored(office.pipeline)
    assert office.record(waiting) == before
    assert office.say(APPROVE, waiting, 1).status == "accepted"
