"""What producers write to the outbox, and what they hear back."""

from enum import StrEnum

from tocsin.streams.records.base import Instant, Record


class Event(Record, tag_field="record"):
    """A fact about the subject, published on the events topic once accepted."""

    type: str
    """What happened, such as order.paid."""
    data: str = "{}"
    """A JSON object."""


class DestinationChange(Record):
    """A change to where one channel reaches a person. A null field keeps what was there."""

    address: str | None = None
    """The new destination, or empty for none. On a channel with devices it adds a device, and
    empty removes them all."""
    verified: bool | None = None
    """Whether the service has verified the address. A new address starts unverified."""
    suppressed: bool | None = None
    """True suppresses the address as dead, and false lifts its suppression, for all who hold it."""
    label: str = ""
    """What the person calls the device."""


class ChangeRecipient(Record, tag_field="record"):
    """Creates a recipient or merges changes into one. The subject must be recipient/ID."""

    id: str
    """The recipient id."""
    email: str | None = None
    """Short for the address in destinations.email. Empty removes it, and null keeps it."""
    email_verified: bool | None = None
    """Short for verified in destinations.email."""
    email_bounced: bool | None = None
    """Short for suppressed in destinations.email."""
    preferences: str = "{}"
    """A JSON object, merged at any depth."""
    source: str = ""
    """How the person made the change, such as settings-page. Kept with changes of consent."""
    webhook: str | None = None
    """Short for the address in destinations.webhook, which is a configured webhook's name."""
    destinations: dict[str, DestinationChange] | None = None
    """The changes to where the person is reached, by channel name."""
    resubscribe: bool = False
    """The person has asked for this, so `preferences` may undo opt-outs that they made."""
    name: str | None = None
    """What messages call the person. Empty removes it, and null keeps it."""
    phone: str | None = None
    """Their number, with its country code. Empty removes it, and null keeps it."""
    properties: str = "{}"
    """A JSON object for templates, merged at any depth. A null removes its field."""


class Attachment(Record):
    """A file for a mail. It has either content or a url."""

    filename: str
    """What the reader sees it called."""
    content_type: str = ""
    """Its media type. Empty is guessed from the filename."""
    content: bytes = b""
    """The file itself, if it is small."""
    url: str = ""
    """Where the sender fetches it, at an origin that the operator allows."""
    sha256: str = ""
    """If set, the digest in hex that the fetched file must have."""


class Notify(Record, tag_field="record"):
    """Asks that people be told. Becomes one intent per recipient and channel."""

    type: str
    """The notification type, which selects the policy and the template."""
    to: tuple[str, ...] = ()
    """Recipient ids."""
    data: str = "{}"
    """A JSON object for the template."""
    priority: str = ""
    """urgent, normal or low. Empty takes the type's priority."""
    not_before: Instant = 0
    """Nothing is sent earlier."""
    collection: str = ""
    """The collection that the subject is in, for recipients who chose only some."""
    tags: tuple[str, ...] = ()
    """Tags that recipients may have muted."""
    cause: str = ""
    """An accepted event's id, or #N for the event at index N earlier in this batch. Empty takes
    the batch's latest earlier event, or else this request itself."""
    audience: str = ""
    """An audience whose subscribers are told as well."""
    actor: str = ""
    """The recipient id of whoever acted, who is left out of the audience."""
    ancestry: tuple[str, ...] = ()
    """The types of the alerts that led to this one, oldest first."""
    quarantined: bool = False
    """Tell nobody until the subject is released."""
    alert: bool = False
    """Owe an all-clear when the subject is resolved, even if the type is not an alert."""
    tenant: str = ""
    """The customer that it is sent for, whose brand, sender and defaults apply."""
    reply_to: str = ""
    """Where a reply to its mail goes. Empty takes the type's."""
    attachments: tuple[Attachment, ...] = ()
    """Files for its mail. With any, it shares a message with no other notification."""
    enrol: tuple[ChangeRecipient, ...] = ()
    """Changes to make first, each to the actor or to someone in `to`."""


class WithdrawalKind(StrEnum):
    """Why notifications are no longer needed, or, for release, that a quarantine is over."""

    CANCEL = "cancel"
    DELETE = "delete"
    QUARANTINE = "quarantine"
    READ = "read"
    ACK = "ack"
    RESOLVE = "resolve"
    RELEASE = "release"


class Withdraw(Record, tag_field="record"):
    """Stops what earlier requests on the subject have not yet sent, or ends its quarantine."""

    kind: WithdrawalKind
    """What happened to the subject, such as cancel or read."""
    recipient: str = ""
    """Who read or acknowledged, or whose copy is cancelled or deleted. Empty is everyone."""
    data: str = "{}"
    """For resolve, a JSON object for the all-clear."""
    owner: str | None = None
    """Whose subject is meant: a producer's own, or the shared one if empty. Null means both the
    shared subject and the submitting producer's."""
    incident: int | None = None
    """For ack, the last incident that it covers, as a message gives it. Null covers all so far."""


class EntryMark(StrEnum):
    """What a person does to an inbox entry, other than read or acknowledge it."""

    UNREAD = "unread"
    ARCHIVE = "archive"
    UNARCHIVE = "unarchive"


class MarkEntries(Record, tag_field="record"):
    """Changes how a person's inbox shows some of the subject's entries. It affects no message."""

    recipient: str
    """Whose inbox."""
    mark: EntryMark
    """What they did."""
    entries: tuple[str, ...]
    """The entries' ids."""
    owner: str = ""
    """The producer that the subject belongs to, or empty if it is shared."""


class ChangeTenant(Record, tag_field="record"):
    """Creates a tenant or merges changes into one. The subject must be tenant/ID.

    An empty field removes what was there, and a null one keeps it.
    """

    id: str
    """The tenant id."""
    name: str | None = None
    """What its messages are signed."""
    logo: str | None = None
    """The https URL of its logo."""
    color: str | None = None
    """Its colour, as #rgb or #rrggbb."""
    sender: str | None = None
    """The From of its mail, in a domain that the operator allows."""
    preferences: str = "{}"
    """Its people's default preferences, as a JSON object that is merged at any depth."""
    remove: bool = False
    """Forget all that was set before."""


class AddDevice(Record, tag_field="record"):
    """Gives a recipient a Web Push subscription. The subject must be recipient/ID."""

    id: str
    """The recipient id."""
    endpoint: str
    """The subscription's address at its push service."""
    p256dh: str
    """The browser's public key, in base64url."""
    auth: str
    """The browser's authentication secret, in base64url."""
    label: str = ""
    """What the person calls the device."""


class RemoveDevice(Record, tag_field="record"):
    """Forgets one of a recipient's devices. The subject must be recipient/ID."""

    id: str
    """The recipient id."""
    device: str
    """The device's id."""


class SuppressionReason(StrEnum):
    """Why nothing goes to an address. After a complaint, essential messages still go.

    A stop is the holder's own opt-out at the provider, so no service can lift it.
    """

    BOUNCE = "bounce"
    COMPLAINT = "complaint"
    STOP = "stop"


class Suppress(Record, tag_field="record"):
    """Stops messages to an address, whoever holds it. The subject must be suppressions."""

    reason: SuppressionReason
    """A bounce, a complaint or a stop."""
    email: str = ""
    """The address, on whichever channel. Empty if there is a ref."""
    ref: str = ""
    """The address's keyed digest, as attempt receipts give it."""
    channel: str = "email"
    """The name of the channel that the address is on."""
    lift: bool = False
    """Ends the address's suppression instead, as its holder has asked. For Tocsin's use only."""


class ReportBounce(Record, tag_field="record"):
    """Asks for a BounceReceipt. Only Tocsin can sign one. The subject must be suppressions."""

    job_id: str
    """The message, if it is known."""
    ref: str
    """The address's keyed digest."""
    cause: str
    """As the receipt gives it."""
    signature: str
    """A keyed digest of the other fields and the batch's identity."""


class UnsubscribeToken(Record, tag_field="record"):
    """Makes a token valid. The subject must be recipient/ID. A sender writes it with no batch."""

    id: str
    """The recipient id."""
    digest: str
    """The token's SHA-256, in hex."""
    scope: str
    """The name of the channel that it acts on, or all."""
    as_of: Instant = 0
    """An erasure of the id after this time ends the token. In a batch, intake sets it."""
    types: tuple[str, ...] = ()
    """It turns off these types' categories on the channel. With none, the whole channel."""
    tenant: str = ""
    """If set, those categories are turned off within this tenant alone."""
    job_id: str = ""
    """The message that carries it."""


class LinkAction(StrEnum):
    """What the holder of an unsubscribe link asks for."""

    STOP = "stop"
    STOP_ALL = "stop_all"
    UNDO = "undo"
    ASK = "ask"


class Redeem(Record, tag_field="record"):
    """Applies an unsubscribe token. It goes alone, under a subject on the token's partition."""

    digest: str
    """The token's SHA-256, in hex."""
    action: LinkAction = LinkAction.STOP
    """Stop what the token names, stop its whole channel, or undo either. To ask changes nothing,
    and the verdict's detail has the answer, encrypted."""


class EraseRecipient(Record, tag_field="record"):
    """Removes a recipient and destroys their key. The subject must be recipient/ID."""

    id: str
    """The recipient id."""
    at: Instant = 0
    """Set by intake. Whatever is from before this time belonged to the erased person."""


class Subscribe(Record, tag_field="record"):
    """Adds a recipient to an audience or takes them out. The subject must be recipient/ID."""

    id: str
    """The recipient id."""
    audience: str
    """The audience's name."""
    subscribed: bool = True
    """False takes them out."""


class Silence(Record, tag_field="record"):
    """Skips a type's notifications for a time. The subject must be silence/TYPE."""

    type: str
    """The notification type."""
    until: Instant
    """When the silence ends. A time in the past lifts it."""
    subject: str = ""
    """Only this subject's notifications. Empty is all of the type."""
    reason: str = ""
    """Why, for operators to read."""
    keep_longer: bool = False
    """It does nothing if the same type and subject are silenced for longer already."""
    by: str = ""
    """Who asked. Intake sets it to the batch's producer."""


class Command(Record, tag_field="record"):
    """A human's /org command, signed by the ingress that authenticated them. Alone in its batch."""

    text: str
    """The command, on one line."""
    registry: str
    """The digest of its family, as the ingress has it."""
    principal: str
    """Who gave it."""
    authority: str
    """The credential that proved who."""
    signed_at: Instant
    """When the ingress signed it."""
    signature: str = ""
    """A keyed digest of all of these, and of the batch's identity."""


class ProposalKind(StrEnum):
    """What is put before a reviewer, or, for close, taken back."""

    PACKET = "packet"
    DRAFT = "draft"
    LESSON = "lesson"
    CLOSE = "close"


class Propose(Record, tag_field="record"):
    """Asks for a human's review. Alone in its batch, whose subject must be review/PACKET."""

    kind: ProposalKind
    """What it is."""
    data: str = "{}"
    """The packet, draft or lesson, as a JSON object."""


Request = (
    Event
    | Notify
    | Withdraw
    | ChangeRecipient
    | EraseRecipient
    | Subscribe
    | Silence
    | AddDevice
    | RemoveDevice
    | Suppress
    | UnsubscribeToken
    | Redeem
    | Command
    | Propose
    | ReportBounce
    | ChangeTenant
    | MarkEntries
)


class Submission(Record):
    """One batch on the outbox topic, keyed by its subject. Accepted or rejected whole."""

    producer: str
    """The producing service's name. With subject and key, the batch's identity."""
    subject: str
    """What the batch is about."""
    key: str
    """The producer's idempotency key."""
    requests: tuple[Request, ...]
    """The requests, in order."""
    expected_version: int = -1
    """How many batches the subject must have had so far, or -1 for any number."""
    submitted_us: int = 0
    """When the client took the batch, in microseconds since 1970. Orders a digest's members, and
    is no part of the batch's digest."""
    reply_to: str = ""
    """CLIENT/TICKET: the key of the verdict, which goes to the partition of CLIENT. Empty asks
    for no verdict. No part of the batch's digest."""
    confirm_intents: bool = False
    """Have schedulers confirm this batch's intents too. No part of the batch's digest."""
    traceparent: str = ""
    """The W3C trace context that it was made in, if any. Intake drops one that is malformed. No
    part of the batch's digest."""
    state: str = ""
    """What the subject now is, for a source that repeats itself. If the subject is already in that
    state, the batch is a replay, whatever its key and requests."""
    after: Instant = 0
    """The latest accepted_at that the client has had in a verdict. The batch counts as no earlier,
    so one client's requests keep their order around an erasure even if workers' clocks differ."""
    as_of: Instant = 0
    """If set, the batch concerns people as they were at this time, such as when its credential was
    issued. It cannot change or reach someone whose id has been erased since."""
    shared_subject: bool = False
    """A subject that equals the key belongs to the producer alone, unless this is true or there is
    an expected version."""
    origin: str = ""
    """TOPIC:PARTITION:OFFSET:RULE, if a source made it. The source keeps the dead letter if it is
    rejected. No part of the batch's digest."""
    ask_ordinary: bool = False
    """Have intake say which of its types are ordinary. No part of the batch's digest."""


class BatchReceipt(Record):
    """Proof that a batch was accepted. A replay returns it unchanged."""

    batch_id: str
    """A keyed digest of the batch's identity."""
    digest: str
    """A keyed digest of the ordered requests and the expected version."""
    version: int
    """The subject's version after this batch."""
    accepted_at: Instant
    """When intake accepted it."""
    events: tuple[str, ...] = ()
    """The ids of its business events, in order. A later request may name one as its cause."""


class Status(StrEnum):
    """What intake did with a batch."""

    ACCEPTED = "accepted"
    REPLAYED = "replayed"
    REJECTED = "rejected"


class Verdict(Record):
    """Intake's answer to one submission, keyed by its reply_to."""

    status: Status
    """Accepted, replayed or rejected."""
    receipt: BatchReceipt | None = None
    """The batch's first receipt, unless it was rejected."""
    reason: str = ""
    """For a rejection, why: such as collision, stale_version, invalid, unknown_type or loop."""
    detail: str = ""
    """For a rejection, the field and the cause in words. Otherwise any alert that an ack left open,
    any opt-outs that were kept, and any preferences that name nothing in the policy."""
    confirmations: int = 0
    """How many Applied records follow under the same key."""


class Applied(Record):
    """One scheduler partition has applied its part of a batch. Keyed by the batch's reply_to."""


class Ordinary(Record):
    """Intake's answer to ask_ordinary, keyed by the batch's reply_to. It is left out if empty."""

    types: tuple[str, ...]
    """Those of the batch's types that are neither urgent nor essential, so that they may wait."""


class BusinessEvent(Record):
    """An accepted event on the events topic, keyed by its subject."""

    id: str
    """The event's id."""
    batch_id: str
    """The batch that held it."""
    producer: str
    """The service that published it."""
    subject: str
    """What it is about."""
    key: str
    """The batch's idempotency key."""
    version: int
    """The subject's version after the batch."""
    type: str
    """The event's type, such as order.paid."""
    data: str
    """A JSON object."""
    at: Instant
    """When intake accepted it."""
    traceparent: str = ""
    """Its batch's W3C trace context, if it had one."""
