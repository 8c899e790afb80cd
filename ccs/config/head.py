"""The config's [head]."""

from pathlib import Path

from pydantic import Field

from ccs.config.values import Table, Word
from ccs.model.head import Head


class HeadTable(Table, place="in [head]"):
    addresses: list[Word] = Field(default_factory=list)
    database: str | None = None

    def read(self, directory: Path) -> Head:
        return Head(tuple(self.addresses), self.database)
