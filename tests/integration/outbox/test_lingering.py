"""An outbox learns from a real intake which of its notifications may linger."""

from tocsin import Outbox
from tocsin.streams.engine.linger import ClientLinger


def test_a_type_lingers_as_ordinary_only_once_intake_has_said_so(rig, monkeypatch):
    rig.configure('[types]\nnews = {}\npage.priority = "urgent"')
    rig.start("intake").ready()
    ordinary = []
    monkeypatch.setattr(ClientLinger, "wait_ms", lambda _, it, now: ordinary.append(it) or 0)
    monkeypatch.setattr("tocsin.outbox.ordinary.TRUSTED_S", 3600)
    with Outbox(rig.kafka) as outbox:
        for key, type in zip("abcd", ["news", "page"] * 2, strict=True):
            assert outbox.notify(type, to="ada", key=key).wait().status == "accepted"
    assert ordinary == [False, False, True, False]
