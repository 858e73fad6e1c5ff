"""Finds what a restore has moved, since a message's id names its first partition."""

from tocsin.streams.engine.tables import ExpiringTable
from tocsin.streams.engine.transaction import Transaction
from tocsin.streams.records import job_ids
from tocsin.streams.records.stored import Moved

MOVED = ExpiringTable[Moved]("moved")
"""By a message's id. Only a restore writes it."""


def scheduler_of(tx: Transaction, job_id: str) -> int:
    found = MOVED.get(tx, job_id)
    return found.home if found else job_ids.partition_of(job_id) % tx.env.partitions
