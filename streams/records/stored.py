"""What the roles keep in their tables."""

from enum import StrEnum

from tocsin.streams.records.base import Expiring, Instant, Record
from tocsin.streams.records.jobs import Enclosure
from tocsin.streams.records.journal import Destination, Device, Intent, Terms, Ticket, Withdrawal
from tocsin.streams.records.receipts import Outcome
from tocsin.streams.records.requests import (
    BatchReceipt,
    ChangeRecipient,
    Notify,
    SuppressionReason,
)
from tocsin.streams.records.system import Eligibility


class KnownBatch(Expiring):
    """Intake: an accepted batch, kept to recognise a replay.

    Keyed by batch id once its subject has a later one.
    """

    receipt: BatchReceipt
    """What a replay returns."""
    changed: tuple[int, ...] = ()
    """The scheduler partitions that must have applied it before it is confirmed."""


class Subject(Expiring):
    """Intake: a subject's version and its latest batch."""

    version: int
    """How many batches it has had."""
    submitted_us: int
    """The last batch's submitted_us. The next batch's intents sort after it."""
    last: KnownBatch | None = None
    """The last batch. Most subjects have only one, and so need only this row."""
    state: str = ""
    """The latest state that a batch gave."""
    state_receipt: BatchReceipt | None = None
    """That batch's receipt."""
    busy_until: Instant = 0
    """Until when its requests may still give rise to intents, as scheduled ones and alerts do."""


class Undo(Record):
    """What an unsubscribe link turned off, less whatever anyone has set since."""

    digest: str
    """The digest of the link's token."""
    until: Instant
    """When the link can no longer undo it."""
    settings: dict[str, bool]
    """Each setting, and whether it was on by choice and not by default."""


class Profile(Record):
    """Intake: what it needs to check and encrypt a recipient's changes."""

    id: str
    """The recipient id."""
    key: bytes
    """The recipient's key, encrypted under the installation's."""
    preferences: str
    """All that the recipient has chosen, as a JSON object."""
    devices: tuple[Device, ...] = ()
    """The person's devices on every channel, oldest first."""
    since: Instant = 0
    """When the id was last erased, which is where this person's lifetime starts."""
    erasure: Ticket | None = None
    """The ticket of that erasure."""
    service_opt_outs: tuple[str, ...] = ()
    """The settings that only a service has turned off. Every other opt-out is the person's own."""
    details: bytes = b""
    """The person's name, phone and properties, encrypted under their key."""
    has_acted: bool = False
    """A message has named them as actor, so every partition of the senders has their key."""
    undo: Undo | None = None
    """What the latest unsubscribe link that changed anything can still undo."""


class Erasure(Expiring):
    """Intake: the last erasure of a recipient id that nobody has now. Keyed by the id's digest."""

    since: Instant
    """When it was erased. Nothing from before then reaches the id's next holder."""
    ticket: Ticket | None
    """The request's, if it came from a client."""


class KnownToken(Expiring):
    """Intake: an unsubscribe token, by its digest."""

    recipient_ref: str
    """A keyed digest of the recipient id."""
    scope: str
    """The name of the channel that it acts on, or all."""
    as_of: Instant = 0
    """An erasure of the id after this time ends the token."""
    types: tuple[str, ...] = ()
    """It turns off these types' categories on the channel. With none, the whole channel."""
    tenant: str = ""
    """If set, those categories are turned off within this tenant alone."""
    job_id: str = ""
    """The message that carries it."""
    named: int = -1
    """The partition that its link names. If negative, the one that has this row."""
    home: int = -1
    """The partition that has its person's profile. If negative, the one that has this row."""


class ForwardedToken(Record):
    """An internal request: a token's row, for the partition that has its person's profile."""

    digest: str
    """The token's SHA-256, in hex."""
    token: KnownToken
    """The row."""


class Moved(Expiring):
    """Intake: where a restore has put a message, by its id."""

    home: int
    """The scheduler partition that has it."""


class FanOut(Record):
    """Intake: a request's intents that are still to be issued.

    It is stored if they are too large for one transaction. As an internal request, it has come to
    its actor's partition for their details.
    """

    model: Intent
    """What each intent is copied from."""
    to: tuple[str, ...]
    """The named recipients, each once."""
    audience: str
    """The audience, if there is one."""
    actor: str
    """Who is left out of the audience."""
    channels: tuple[str, ...]
    """The channels, each once."""
    done: int = 0
    """How many intents and broadcasts have been issued."""
    reply_to: str = ""
    """Who is waiting for schedulers to confirm the rest, if anyone is."""
    delays: dict[str, int] | None = None
    """How long each channel waits, in milliseconds."""
    enrol: Enclosure | None = None
    """The changes to make first, by recipient id."""


class Enrolment(Record):
    """An internal request: change a recipient, and then issue their intents of the same request."""

    change: ChangeRecipient
    """The change."""
    fan_out: FanOut
    """The request, cut down to this recipient."""
    shares: tuple[int, ...]
    """The share of each channel's intent."""


class Tally(Expiring):
    """Intake: how much of a request has reached nobody. Keyed by the request's sequence."""

    share: int = 0
    """The sum of the shares reported so far."""
    empty: int = 0
    """How many broadcasts have met no subscriber."""


class ChainStep(Record):
    """What happens when one more of an alert's deadlines passes."""

    after_ms: int
    """How long after the step before."""
    to: tuple[str, ...] = ()
    """Who is told. With no audience either, those whom the alert first named."""
    audience: str = ""
    """An audience that is told."""
    channels: tuple[str, ...] = ()
    """The channels to tell them on. Empty marks the last deadline, at which nobody is told."""
    raises: str = ""
    """The type of an alert to raise instead."""


class Chain(Record):
    """Intake: an alert that waits for acknowledgement, with its repeats and escalation.

    Keyed by subject, type and sequence.
    """

    notify: Notify
    """The request that raised it. Its data is the model's."""
    model: Intent
    """What each step's intents are copied from."""
    steps: tuple[ChainStep, ...]
    """Its repeats and ladder, as the policy stood when it was raised."""
    taken: int
    """How many steps have been taken."""
    due_at: Instant
    """When the next is due."""
    silenced: bool = False
    """A silence has kept someone from being told, so a new alert cannot count on this chain."""


class Suppression(Record):
    """Scheduler: why nothing goes to an address. Keyed by the address's ref."""

    reason: SuppressionReason
    """A bounce, a complaint or a stop."""
    at: Instant
    """When the address was suppressed."""


class HeldDestination(Record):
    """A person's one destination on a channel, and what is known about it."""

    destination: Destination
    """The address. Empty once it has been removed."""
    verified: bool = False
    """A service vouched for the address."""
    suppression: Suppression | None = None
    """A copy of the address's suppression, if it has one."""
    moved_at: Instant = 0
    """When the address last took the place of another."""
    move: Ticket | None = None
    """The ticket of that change."""


class Recipient(Record):
    """Scheduler: a person. Keyed by the recipient id."""

    destinations: dict[str, HeldDestination]
    """By channel name, for the channels on which a person has one destination."""
    preferences: str
    """All that the recipient has chosen, as a JSON object."""
    changed: int
    """The partition's serial at the last change."""
    devices: tuple[Device, ...] = ()
    """The person's devices on every channel, oldest first."""
    since: Instant = 0
    """When the id was last erased, which is where this person's lifetime starts."""
    erasure: Ticket | None = None
    """The ticket of that erasure."""
    details: bytes = b""
    """The person's name, phone and properties, encrypted under their key."""

    def on(self, channel: str) -> HeldDestination:
        """The person's destination on a channel, which is empty if they have none."""
        return self.destinations.get(channel, _NOWHERE)

    def devices_on(self, channel: str) -> list[Device]:
        return [each for each in self.devices if each.channel == channel]


_NOWHERE = HeldDestination(Destination(b"", ""))


class Rule(StrEnum):
    """Why a window exists."""

    IMMEDIATE = "immediate"
    WINDOW = "window"
    NOT_BEFORE = "not_before"
    RATE_LIMIT = "rate_limit"
    PERSONAL_DIGEST = "personal_digest"
    REMINDER = "reminder"
    REPEAT = "repeat"
    SILENCE = "silence"
    SPLIT = "split"
    CHANNEL_NOT_IN_USE = "channel_not_in_use"


class WindowState(StrEnum):
    """Where a window, and then its group, stands."""

    OPEN = "open"
    CLOSING = "closing"
    CLOSED = "closed"
    WAITING = "waiting"
    RECHECKING = "rechecking"
    OUT = "out"
    SETTLING = "settling"
    DISSOLVING = "dissolving"
    ENDED = "ended"


class Group(Record):
    """The state of a closed window's message, from closing until it has an outcome."""

    closed: Eligibility
    """The clock reading that closed the window."""
    id: str = ""
    """While closing, a digest of the members so far. Then the group id."""
    count: int = 0
    """How many members it had when they were last checked."""
    expires_at: Instant = 0
    """The earliest expiry among its members."""
    reminder: int = 0
    """The highest reminder number among its members, or zero if it is not a reminder."""
    rechecked: int = 0
    """The partition's serial when the last recheck began."""
    revision: int = 0
    """Rises whenever a job's inputs differ from the last job's."""
    inputs: str = ""
    """A keyed digest of the last job's inputs."""
    serial: int = 0
    """The last job's serial."""
    attempts: int = 0
    """How many attempts the provider has answered."""
    hand_backs: int = 0
    """How many jobs in a row its sender returned without an attempt."""
    retry_at: Instant = 0
    """No job goes out earlier."""
    charged_at: Instant = 0
    """When it was last counted against the rate."""
    deferred_until: Instant = -1
    """The end of the last wait that has a receipt, or -1."""
    heard_at: Instant = 0
    """When its job went out, or when its sender last reported on that job."""
    oversized: bool = False
    """Its sender needs it split into messages that each show all their members."""
    actors: int = 0
    """How many different actors its members had when they were last checked."""


class Ending(Record):
    """How a message ended. Kept until each of its members has been given the outcome."""

    at: Instant
    """When it ended."""
    outcome: Outcome
    """How it ended."""
    reason: str
    """Why it was not delivered, or empty if it was."""
    job_id: str
    """The last job."""
    evidence: str
    """The deciding attempt's operation key."""
    dead_destination: bool = False
    """The address does not exist or has opted out, so a replay would be pointless."""
    detail: str = ""
    """More exactly why it was not delivered, or empty."""


class Window(Record):
    """Scheduler: intents that go out together as one message.

    Keyed by window id. Its members are separate rows.
    """

    id: str
    """A short digest of the recipient id, followed by a digest that is unique to the window."""
    number: int
    """The partition's serial when it opened. Windows that are due together go in this order."""
    recipient: str
    """The recipient id."""
    channel: str
    """The channel's name."""
    type: str
    """The members' type, or empty if they may differ."""
    rule: Rule
    """Why it exists."""
    terms: Terms
    """The terms of the intent that opened it."""
    slot: str
    """The key of the Slot by which later intents find it, or empty if none can join."""
    opened_at: Instant
    """When it opened."""
    counts_from: Instant
    """For a reminder, the time that the recipient's delay or interval is added to."""
    deadline: Instant
    """When it closes."""
    version: int = 1
    """Rises whenever the deadline moves."""
    state: WindowState = WindowState.OPEN
    """Where it stands."""
    wake_at: Instant = 0
    """The deadline of its timer, if it has one."""
    cursor: tuple[str, ...] = ()
    """The last member handled, while a pass over a large window takes several steps."""
    part: int = 0
    """How many parts of a receipt that pass has written."""
    group: Group | None = None
    """Set once it has closed."""
    ending: Ending | None = None
    """Set once its message has ended."""
    device: str = ""
    """The device's id, on a channel that has devices."""
    remembered_until: Instant = 0
    """If no more members can join, how long intake has been asked to remember their keys."""
    tenant: str = ""
    """Its members' tenant id, if they have one."""


class Slot(Record):
    """Scheduler: points to an open window.

    Keyed by a digest of all that its members must have in common.
    """

    window_id: str
    """The window's id."""
    deadline: Instant
    """A copy of its deadline, so that joining a fixed window need not read it."""


class Withdrawn(Expiring):
    """Scheduler: a subject's withdrawals, by subject and recipient."""

    sequences: dict[str, int]
    """The highest sequence of each kind of withdrawal."""
    resolution: Withdrawal | None = None
    """The latest resolve, for the all-clear of an alert that was then on its way."""


class KeptIntent(Expiring):
    """Scheduler: a finished intent that a release or an all-clear may yet follow from."""

    intent: Intent
    """The intent."""


class Mark(Expiring):
    """A serial number that is kept for a time, as for a revocation."""

    serial: int = 0
    """The serial number, or zero."""


class Silenced(Mark):
    """Scheduler: a silence, by type and subject. One from the first release is a bare Mark."""

    at: Instant = 0
    """When it was set."""
    by: str = ""
    """The producer or operator that set it."""
    reason: str = ""
    """Why."""


class Budget(Expiring):
    """What has been sent within a rate's sliding window."""

    times: tuple[Instant, ...]
    """When, in order."""
    counts: tuple[int, ...]
    """How many at each of those times."""
    out: int = 0
    """How many more are with a sender, and so may be sent at any moment."""
