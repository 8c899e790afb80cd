"""A directory for each of the island's databases. Its files are r1_*.py, r2_*.py and so on.

The number is the database's format. Whatever an older ccs could not read needs a new one, even if
its migration is empty: a further state, say, or a further key in stored JSON.
"""

import logging
from functools import cache
from pathlib import Path

from sqlalchemy import Connection, inspect, text

_HERE = Path(__file__).parent


def names() -> list[str]:
    return sorted({script.parent.name for script in _HERE.glob("*/r1_*.py")})


@cache
def newest(name: str) -> int:
    return max(int(script.name[1:].partition("_")[0]) for script in _HERE.glob(f"{name}/r*_*.py"))


def current(connection: Connection) -> int:
    """0 for a database without tables."""
    if not inspect(connection).has_table("alembic_version"):
        return 0
    return int(connection.execute(text("SELECT version_num FROM alembic_version")).scalar_one())


def upgrade(connection: Connection, name: str, revision: int) -> None:
    logging.getLogger("alembic").setLevel(logging.WARNING)
    from alembic import command, config  # Slow to load, and seldom needed.

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("path_separator", "newline")
    for option, path in (("script_location", _HERE), ("version_locations", _HERE / name)):
        settings.set_main_option(option, str(path).replace("%", "%%"))
    command.upgrade(settings, str(revision))
