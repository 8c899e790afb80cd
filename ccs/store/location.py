"""Records where a home's store is, so that no typo or lost file starts an empty island.

An empty island would reuse ids, and end all running jobs as strays.
"""

from pathlib import Path

from ccs.config.home import Home, write_atomically
from ccs.model.errors import CcsError
from ccs.model.machine import Island
from ccs.store.backends import backend_for, opened_with_room
from ccs.store.formats import format_of

_SQLITE = "SQLite"


def check_location(home: Home, island: Island) -> None:
    """Refuse a store that is gone or swapped. A new URL is fine if the data is behind it."""
    file, new = _file(home), island.head.database or _SQLITE
    if not file.exists():
        return
    old, backend = file.read_text(), backend_for(home, island, "planning")

    def is_empty() -> bool:
        return not opened_with_room(home, lambda: format_of(backend))

    if old == new and is_empty():
        raise CcsError(
            f"This island's store, {backend}, is gone or empty. Put it back, or use "
            f"`ccs admin restore --replace`. To begin anew, with ids from 1, delete {file}."
        )
    if old != new and (_SQLITE in (old, new) or is_empty()):
        raise CcsError(
            f"This island's data is in {old}, and the config now names {new}. Put head.database "
            "back as it was. To move the data, use `ccs admin backup` and `ccs admin restore "
            f"--config FILE`. To leave it behind, delete {file}."
        )


def save_location(home: Home, island: Island) -> None:
    file, place = _file(home), island.head.database or _SQLITE
    if not file.exists() or file.read_text() != place:
        write_atomically(file, place)


def _file(home: Home) -> Path:
    return home.state / "store"
