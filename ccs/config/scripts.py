"""The config's [scripts]."""

from pathlib import Path

from ccs.config.values import Duration, Table, script_path
from ccs.model.scripts import Scripts


class ScriptsTable(Table, place="in [scripts]"):
    prolog: str | None = None
    prolog_time: Duration = 30
    epilog: str | None = None
    epilog_time: Duration = 30

    def read(self, directory: Path) -> Scripts:
        return Scripts(
            self.prolog and script_path(self.prolog, "scripts.prolog", directory),
            self.prolog_time,
            self.epilog and script_path(self.epilog, "scripts.epilog", directory),
            self.epilog_time,
        )
