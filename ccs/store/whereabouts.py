"""A home remembers where its store is, so that no slip or lost file starts an empty island.

That would give ids out again, and end all running jobs as strays.
"""

from pathlib import Path

from ccs.config.home import Home, write_atomically
from ccs.model.errors import CcsError
from ccs.model.machine import Island
from ccs.store.backends import backend_for
from ccs.store.formats import format_of

_SQLITE = "SQLite"


def check_whereabouts(home: Home, island: Island) -> None:
    """PostgreSQL may get another URL, as long as the island's data is behind it."""
    file, new = _file(home), island.head.database or _SQLITE
    if not file.exists():
        return
    old, backend = file.read_text(), backend_for(home, island, "planning")
    if old == new and not format_of(backend):
        raise CcsError(
            f"This island's store, {backend}, is gone or empty. Put it back, or use "
            f"`ccs admin restore --replace`. To begin anew, with ids from 1, delete {file}."
        )
    if old != new and (_SQLITE in (old, new) or not format_of(backend)):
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
