"""The config's [scripts]."""

import os
from pathlib import Path

from ccs.config.text import MIB, read_text
from ccs.config.toml_reader import read_toml
from ccs.config.values import Duration, Table, script_path
from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_SCRIPT_BYTES
from ccs.model.scripts import Script, Scripts


class ScriptsTable(Table, place="in [scripts]"):
    prolog: str | None = None
    prolog_time: Duration = 30
    epilog: str | None = None
    epilog_time: Duration = 30
    health_check: str | None = None
    health_check_time: Duration = 30
    health_check_interval: Duration = 60

    def read(self, directory: Path) -> Scripts:
        def script(key: str, name: str | None, time: int) -> Script | None:
            return Script(_text(name, f"scripts.{key}", directory), time) if name else None

        return Scripts(
            script("prolog", self.prolog, self.prolog_time),
            script("epilog", self.epilog, self.epilog_time),
            script("health_check", self.health_check, self.health_check_time),
            self.health_check_interval,
        )


def files_of(config: Path) -> list[Path]:
    """The scripts that this config file names."""
    table = read_toml(config).get("scripts")
    names = map(table.get, ("prolog", "epilog", "health_check")) if isinstance(table, dict) else ()
    return [config.parent / os.path.expanduser(name) for name in names if isinstance(name, str)]


def _text(name: str, key: str, directory: Path) -> str:
    path = script_path(name, key, directory)
    try:
        return read_text(path, MAX_SCRIPT_BYTES // MIB)
    except InvalidInput as error:
        raise InvalidInput(
            f"{key}: {path}: {error} To run a program, call it in a script."
        ) from None
