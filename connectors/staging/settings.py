"""Which table the relay reads, and at what pace."""

import re
from typing import Annotated, Self

import msgspec

from tocsin.streams.errors import Invalid
from tocsin.streams.records.base import SECOND
from tocsin.streams.requests.parsing import Duration, Section

TABLE = "tocsin_outbox"

TableName = Annotated[
    str,
    msgspec.Meta(
        pattern=r"\A[a-z_][a-z0-9_]{0,49}\Z",
        description="1 to 50 small letters, digits and underscores, not starting with a digit",
    ),
]

# A second @ would make the end of the password a host name, which errors quote.
_URL = re.compile(r"sqlite:///[^?\0]+|postgres(ql)?(\+\w+)?://[^@\0]*(@[^@\0]*)?")


class SourceUrl(str):
    """A database's URL. It may hold a password, so its repr shows nothing."""

    @classmethod
    def parse(cls, text: object) -> Self:
        if not isinstance(text, str) or not _URL.fullmatch(text):
            raise Invalid(
                "must be postgresql://USER:PASSWORD@HOST/DATABASE, with any other @ written as "
                "%40, or sqlite:///PATH"
            )
        return cls(text)

    def __repr__(self) -> str:
        return "SourceUrl(...)"


class RelaySettings(Section):
    url: SourceUrl | None = None
    """The service's database. A relative SQLite path starts at the working directory."""
    table: TableName = TABLE
    """The table of staged requests. Give `DatabaseOutbox` the same `table=`."""
    batch: Annotated[int, msgspec.Meta(ge=1, le=5000)] = 500
    """The most rows taken at once, within 8 MiB."""
    poll: Duration = Duration(SECOND // 2)
    """How often a relay looks for rows, unless it has a backlog."""
    timeout: Duration = Duration(30 * SECOND)
    """How long to wait for verdicts before publishing again."""
