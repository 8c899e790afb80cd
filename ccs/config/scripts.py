"""The config's [scripts]."""

from pathlib import Path

from ccs.config.document import decoded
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
    health_interval: Duration = 60

    def read(self, directory: Path) -> Scripts:
        def script(key: str, name: str | None, time: int) -> Script | None:
            return Script(_text(name, f"scripts.{key}", directory), time) if name else None

        return Scripts(
            script("prolog", self.prolog, self.prolog_time),
            script("epilog", self.epilog, self.epilog_time),
            script("health_check", self.health_check, self.health_check_time),
            self.health_interval,
        )


def _text(name: str, key: str, directory: Path) -> str:
    path = script_path(name, key, directory)
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_SCRIPT_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{key}: {path} cannot be read: {error.strerror}.") from None
    if len(data) > MAX_SCRIPT_BYTES or "\0" in (text := decoded(data)):
        raise InvalidInput(
            f"{key}: {path} is not text of at most 1 MiB. To run a program, call it in a script."
        )
    return text
