"""Renders each job id once, and stores the bytes so that every attempt sends the same ones."""

import hashlib
import zlib
from collections.abc import Sequence
from functools import cached_property

import msgspec
from msgspec.structs import replace

from tocsin.streams import topics
from tocsin.streams.delivery import Links, Renderer, RenderFailed
from tocsin.streams.engine.tables import ExpiringTable
from tocsin.streams.engine.transaction import Transaction
from tocsin.streams.errors import BadRecord, Unreadable
from tocsin.streams.records import contents
from tocsin.streams.records.base import DAY
from tocsin.streams.records.jobs import Enclosure, Item, Job
from tocsin.streams.records.journal import Classification
from tocsin.streams.records.receipts import RenderReceipt
from tocsin.streams.records.sender import Dictionary, Frozen
from tocsin.streams.sender import files
from tocsin.streams.sender.checks import MEMORY_MS, Opened, passed
from tocsin.streams.tokens import links

FROZEN = ExpiringTable[Frozen]("frozen")
DICTIONARIES = ExpiringTable[Dictionary]("dictionary")

_NO_RECEIPT = RenderReceipt(0, "", "", "", "", "", (), "", "", "", 0, "", ())
_RAW_DEFLATE = -zlib.MAX_WBITS
_WINDOW_BYTES = 2**zlib.MAX_WBITS
"""How far back DEFLATE can refer, and so the most that a dictionary can hold."""
_USUAL_BYTES = 4096


class Outdated(Exception):
    """The job's bytes were made from other templates or keys, so it needs a new revision."""


def with_data(tx: Transaction, job: Job) -> Job:
    """The job with its items' data and envelopes decrypted, which must not be stored."""
    if not any(item.sealed or item.envelope for item in job.items):
        return job
    try:
        return replace(job, items=tuple(_opened(tx, item) for item in job.items))
    except (Unreadable, UnicodeDecodeError):
        raise BadRecord("this job's data does not decrypt") from None


def _opened(tx: Transaction, item: Item) -> Item:
    envelope = item.envelope and Enclosure(b"", contents.read(tx.vault, item.envelope))
    return replace(item, data=contents.read(tx.vault, item), sealed=b"", envelope=envelope)


def input_digest(tx: Transaction, job: Job) -> str:
    """Takes a job `with_data`. It covers people's details as encrypted, so outlasts their keys."""
    items = (f"{item.type} {item.kind} {item.at} {item.data}" for item in job.items)
    facts = (job.priority, job.locale, job.time_zone, str(job.count))
    own = [(item.actor, item.envelope) for item in job.items if item.actor or item.envelope]
    shared = job.sealed_details, job.tenant, job.sender, job.reply_to, job.thread
    more = [msgspec.json.encode([own, shared]).decode()] if own or any(shared) else []
    return tx.vault.digest("items", *facts, *items, *more)


def content_digest(tx: Transaction, content: bytes) -> str:
    return tx.vault.digest("content", content.decode("latin-1"))


def follow_up_digest(tx: Transaction, job: Job, content: bytes) -> str:
    """That of the whole message, even if the follow-up only asks after it and fetches no files."""
    frozen = FROZEN.get(tx, job.id)
    return (frozen.receipt.content_digest if frozen else "") or content_digest(tx, content)


class Freezer:
    """Stores what a renderer makes: compressed, and then encrypted under the recipient's key."""

    def __init__(self, renderer: Renderer, web_url: str) -> None:
        self._renderer = renderer
        self._web_url = web_url

    def freeze(
        self,
        tx: Transaction,
        job: Job,
        inputs: str,
        opened: Opened,
        keyed: bool,
        fetched: Sequence[bytes],
    ) -> tuple[bytes, str]:
        """Returns the job's bytes and their digest, and renders them if it has none yet.

        Raises RenderFailed, Oversized, Outdated, or BadRecord if the id had other inputs. A `keyed`
        job's id is its idempotency key, so it keeps its bytes even if the templates change.
        """
        vault, renderer = tx.vault, self._renderer
        collision_digest = vault.digest("render", inputs, job.destination_ref, job.policy_version)
        if frozen := FROZEN.get(tx, job.id):
            if frozen.receipt.collision_digest != collision_digest:
                raise BadRecord("collision: this job's id was rendered from other content")
            content = thaw(tx, job, opened)
            current = keyed or frozen.receipt.template_digest == renderer.template_digest
            if content is None or not current:
                raise Outdated
            if fetched:
                content = files.restored(content, pins(tx, job, opened), fetched)
                tx.weigh(len(content))  # so that a transaction puts together few large messages
            return content, content_digest(tx, content)
        own_links = links.issue(tx, self._web_url, job)
        content = renderer.render(files.enclosed(job, fetched), opened.address, tx.now, own_links)
        receipt = RenderReceipt(
            at=tx.now,
            job_id=job.id,
            operation_key=f"{job.id}/render",
            collision_digest=collision_digest,
            renderer=renderer.name,
            template_digest=renderer.template_digest,
            templates=renderer.templates_for(job),
            input_digest=inputs,
            content_digest=content_digest(tx, content),
            artifact=f"{job.channel}/{tx.partition}/{job.id}",
            size=len(content),
            classification=job.classification,
            checks=passed(job),
        )
        forget_at, rest, pinned = tx.now + MEMORY_MS, content, b""
        if fetched:
            rest, cut_out = files.cut(content, job, fetched)
            pinned = vault.seal(msgspec.json.encode(cut_out), opened.key)
        stored, dictionary = self._compress(tx, rest, forget_at)
        kept = replace(_NO_RECEIPT, collision_digest=collision_digest)
        kept.template_digest = renderer.template_digest
        kept.content_digest = receipt.content_digest if fetched else ""
        sealed = vault.seal(stored, opened.key)
        viewable = not job.essential and job.classification != Classification.RESTRICTED
        FROZEN.put(tx, Frozen(forget_at, kept, sealed, dictionary, pinned, viewable), job.id)
        tx.weigh(len(content))
        tx.emit(topics.RENDER_RECEIPTS, job.window_id, receipt)
        return content, receipt.content_digest

    def at_fault(self, tx: Transaction, job: Job, address: str) -> list[int]:
        """The positions of the items in a digest that would make any digest fail."""

        def fails(item: Item) -> bool:
            pair = replace(job, items=(item, item), count=2)
            try:
                self._renderer.render(pair, address, tx.now, Links())
            except RenderFailed:
                return True
            return False

        return [at for at, item in enumerate(job.items) if fails(item)] if job.count > 1 else []

    def _compress(self, tx: Transaction, content: bytes, until: int) -> tuple[bytes, str]:
        """Returns what to store, and the id of its dictionary, which it keeps for as long."""
        id, text, primed = self._dictionary
        if not text:
            return content, ""
        known = DICTIONARIES.get(tx, id)
        if known is None or known.forget_at < until:
            DICTIONARIES.put(tx, Dictionary(until + DAY, text), id)  # so once a day at most
        compressor = primed.copy()
        return compressor.compress(content) + compressor.flush(), id

    @cached_property
    def _dictionary(self) -> tuple[str, bytes, "zlib._Compress"]:
        """Its id and text, and a compressor that has read it, to be copied for each message."""
        text = self._renderer.dictionary(self._web_url)[-_WINDOW_BYTES:]
        # Copying the window costs more than compressing does, so it is no larger than it need be.
        bits = min((len(text) + _USUAL_BYTES).bit_length(), zlib.MAX_WBITS)
        primed = zlib.compressobj(3, wbits=-bits, memLevel=5, zdict=text)
        return hashlib.sha256(text).hexdigest()[:16], text, primed


def pins(tx: Transaction, job: Job, opened: Opened) -> list[files.Pin]:
    """Those of the files that were cut out of a job's frozen bytes."""
    frozen = FROZEN.get(tx, job.id)
    if frozen is None or not frozen.pins:
        return []
    try:
        return msgspec.json.decode(tx.vault.unseal(frozen.pins, opened.key), type=list[files.Pin])
    except Unreadable:
        return []


def thaw(tx: Transaction, job: Job, opened: Opened) -> bytes | None:
    """The bytes that were frozen, without any fetched files, unless they have been forgotten."""
    frozen = FROZEN.get(tx, job.id)
    if frozen is None:
        return None
    try:
        stored = tx.vault.unseal(frozen.sealed, opened.key)
    except Unreadable:
        return None
    if not frozen.dictionary:
        return stored
    dictionary = DICTIONARIES.get(tx, frozen.dictionary)
    assert dictionary is not None
    return decompressed(stored, dictionary)


def decompressed(stored: bytes, dictionary: Dictionary) -> bytes:
    return zlib.decompressobj(_RAW_DEFLATE, dictionary.text).decompress(stored)
