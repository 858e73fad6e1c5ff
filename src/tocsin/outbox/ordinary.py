"""Learns from intake which types are ordinary, since a client does not have the policy."""

from tocsin.streams.records.base import Priority
from tocsin.streams.records.requests import Event, Notify, Ordinary, Submission

ASK_EVERY_S = 5.0
TRUSTED_S = 15.0
"""A type that the policy makes urgent is still taken for ordinary for this long at most."""
_MOST_TYPES = 1000


class OrdinaryTypes:
    """Takes a type for urgent unless intake has lately said otherwise. The caller locks."""

    def __init__(self) -> None:
        self._ask_at: dict[str, float] = {}
        self._trusted_until: dict[str, float] = {}

    def should_ask(self, submission: Submission, now: float) -> bool:
        """Whether to ask about the batch's types. If so, they count as asked about."""
        asks = False
        for request in submission.requests:
            if type(request) is Notify and self._ask_at.get(request.type, 0) <= now:
                if len(self._ask_at) >= _MOST_TYPES:
                    self._ask_at.clear()
                    self._trusted_until.clear()
                self._ask_at[request.type], asks = now + ASK_EVERY_S, True
        return asks

    def hear(self, answer: Ordinary, now: float) -> None:
        for name in self._ask_at.keys() & answer.types:
            self._trusted_until[name] = now + TRUSTED_S

    def covers(self, submission: Submission, now: float) -> bool:
        """Whether the batch holds only events and ordinary notifications."""
        for request in submission.requests:
            if type(request) is Notify:
                trusted = now < self._trusted_until.get(request.type, 0)
                if not trusted or request.priority == Priority.URGENT:
                    return False
            elif type(request) is not Event:
                return False
        return True
