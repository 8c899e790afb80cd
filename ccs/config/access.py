"""The config's [access]."""

from pathlib import Path

from pydantic import Field

from ccs.config.values import Table, Word
from ccs.model.access import Access


class AccessTable(Table, place="in [access]"):
    administrators: list[Word] = Field(default_factory=list)
    operators: list[Word] = Field(default_factory=list)

    def read(self, directory: Path) -> Access:
        return Access(frozenset(self.administrators), frozenset(self.operators))
