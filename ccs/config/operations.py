"""The config's [operations]."""

from pathlib import Path

from ccs.config.values import Duration, Table
from ccs.model.operations import Operations


class OperationsTable(Table, place="in [operations]"):
    keep_history: Duration | None = None

    def read(self, directory: Path) -> Operations:
        return Operations(self.keep_history)
