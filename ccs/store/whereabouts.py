"""A home remembers where its store is, so that a slip in the config starts no empty island.

That would give ids out again, and end all running jobs as strays.
"""

from pathlib import Path

from ccs.config.home import Home, write_atomically
from ccs.model.errors import CcsError
from ccs.model.machine import Island
from ccs.store import copying
from ccs.store.backends import backend_for

_SQLITE = "SQLite"


def check_whereabouts(home: Home, island: Island) -> None:
    """PostgreSQL may get another URL, as long as the island's data is behind it."""
    file, new = _file(home), island.head.database or _SQLITE
    old = file.read_text() if file.exists() else new
    if old != new and (
        _SQLITE in (old, new)
        or not copying.exists(backend_for(home, island, "planning"), "planning")
    ):
        raise CcsError(
            f"This island's data is in {old}, and the config now names {new}. Put head.database "
            "back as it was. To move the data, use `ccs admin backup` and `ccs admin restore "
            f"--config FILE`. To leave it behind, delete {file}."
        )


def save_whereabouts(home: Home, island: Island) -> None:
    file, place = _file(home), island.head.database or _SQLITE
    if not file.exists() or file.read_text() != place:
        write_atomically(file, place)


def _file(home: Home) -> Path:
    return home.state / "store"
