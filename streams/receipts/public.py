"""The public contract: the topics that other teams may read, and the records on each."""

from tocsin.streams import topics
from tocsin.streams.records import alerts, decisions, receipts, requests
from tocsin.streams.records.base import Record

Contract = dict[str, tuple[type[Record], ...]]

RECEIPTS: Contract = {
    topics.INTENT_RECEIPTS: (
        receipts.IntentAccepted,
        receipts.IntentHeld,
        receipts.GroupClosed,
        receipts.GroupDeferred,
        receipts.RemindersEnded,
        receipts.Acknowledgement,
        receipts.SubjectRead,
        receipts.AlertEscalated,
        receipts.ConsentChanged,
        receipts.BounceReceipt,
    ),
    topics.RENDER_RECEIPTS: (receipts.RenderReceipt,),
    topics.ATTEMPT_RECEIPTS: (receipts.AttemptReceipt,),
    topics.DELIVERY_RECEIPTS: (receipts.DeliveryReceipt,),
    topics.DECISION_RECEIPTS: (
        decisions.CommandReceipt,
        decisions.Unsettled,
        decisions.Settled,
        alerts.AlertRaised,
        alerts.AlertPlanned,
        alerts.AlertsWithdrawn,
    ),
}
"""For analysts."""

EXCHANGED: Contract = {
    topics.OUTBOX: (requests.Submission,),
    topics.VERDICTS: (requests.Verdict, requests.Applied, requests.Ordinary),
    topics.EVENTS: (requests.BusinessEvent,),
}
"""For services."""
