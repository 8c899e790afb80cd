"""Brings a backup back. The island has lived on since, and the backup knows nothing of that.

So counters leap over what may have been given out, no attempt is started a second time, and jobs
that were waiting are held, since they may have run.
"""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import BigInteger, column, table, update

from ccs.config.charter import Charter
from ccs.config.home import Home, write_atomically
from ccs.config.snapshot import to_json
from ccs.engine.events import Decisions
from ccs.model.errors import CcsError, InvalidInput, Refused
from ccs.model.history import Happening, Note
from ccs.model.machine import Island
from ccs.model.states import State
from ccs.model.time import stamp
from ccs.store import copying, migrations
from ccs.store.backends import backend_for
from ccs.store.backup import Manifest
from ccs.store.database import Database
from ccs.store.lease import LEASE_SECONDS, Lease, epoch_of, save_document, save_epoch
from ccs.store.reader import UNFINISHED, Reader
from ccs.store.rows import unfinished_request_from_row
from ccs.store.tables import counters
from ccs.store.whereabouts import save_whereabouts
from ccs.store.writer import Writer

_LEAP = 1_000_000
_LEAP_A_SECOND = 10
"""The leap grows with the backup's age, so that a second restore of it lands beyond the first."""
_REQUESTS_A_CAMPAIGN = 1_000
_LONGEST_RESTORE_SECONDS = 24 * 3600


@dataclass(frozen=True, slots=True)
class Restored:
    next_id: int
    held: list[int]
    """Jobs and arrays."""
    running: list[int]
    set_aside: str | None
    """The suffix of the databases that were replaced."""


def restore(
    home: Home,
    charter: Charter,
    manifest: Manifest,
    contents: Path,
    *,
    replace: bool,
    hold: bool,
    next_id: int | None,
) -> Restored:
    """No daemon may run. `contents` is the unpacked backup, and `charter` what it is to become."""
    island, age = charter.island(), max(int(time.time()) - manifest.made, 0)
    for name in manifest.databases:
        with closing(copying.open_copy(contents / f"{name}.sqlite", name)) as copy:
            copy.migrate()
    names = migrations.names()
    present = [name for name in names if copying.exists(backend_for(home, island, name))]
    if present and not replace:
        place = "The database in head.database" if island.head.database else home.path
        raise Refused(f"{place} holds an island. --replace sets its data aside, and deletes none.")

    with closing(copying.open_copy(contents / "planning.sqlite", "planning")) as copy:
        leap = _LEAP + _LEAP_A_SECOND * age
        next_id = _leap(copy, leap, next_id, _next_id_in_place(home, island))
        held, running = _doubt(copy, manifest, hold)
    if "campaigns" in manifest.databases:
        with (
            closing(copying.open_copy(contents / "campaigns.sqlite", "campaigns")) as copy,
            copy.writing() as connection,
        ):
            last = column("value", BigInteger)
            further = last + leap // _REQUESTS_A_CAMPAIGN
            connection.execute(update(table("counters", last)).values(value=further))

    suffix = time.strftime("before_%Y%m%d_%H%M%S", time.gmtime())
    # Agents refuse an older epoch, and no island changes its head more than once a second.
    with _as_head(home, island, max(manifest.epoch + age + 1, epoch_of(home))):
        for name in present:
            copying.set_aside(backend_for(home, island, name), name, suffix)
        _restore_files(home, charter, contents, suffix)
        for name in manifest.databases:
            copying.copy_in(contents / f"{name}.sqlite", name, backend_for(home, island, name))
    save_whereabouts(home, island)
    return Restored(next_id, held, running, suffix if present else None)


def _next_id_in_place(home: Home, island: Island) -> int:
    database = Database(backend_for(home, island, "planning"), "planning", writable=False)
    with suppress(CcsError), closing(database):
        return Reader(database).next_id()
    return 1


def _leap(copy: Database, leap: int, asked: int | None, in_place: int) -> int:
    saved = Reader(copy).next_id()
    if asked is not None and asked < max(saved, in_place):
        raise InvalidInput(f"--next-id must be at least {max(saved, in_place)}: ids never return.")
    next_id = asked or max(saved + leap, in_place)
    with copy.writing() as connection:
        for name, value in (("id", next_id), ("sequence", counters.c.value + leap)):
            connection.execute(update(counters).where(counters.c.name == name).values(value=value))
    return next_id


def _doubt(copy: Database, manifest: Manifest, hold: bool) -> tuple[list[int], list[int]]:
    store, decisions, now = Writer(copy), Decisions(), int(time.time())
    text = f"Held: it may have run since the backup of {stamp(manifest.made)}, which was restored."
    held, running = set(), []
    for request in map(unfinished_request_from_row, store.requests(states=UNFINISHED)):
        if request.is_reservation or request.state is State.HELD:
            continue
        if request.state is State.RUNNING:
            request.progress.doubtful = request.attempt
            running.append(request.id)
        elif hold:
            request.become(State.HELD)
            request.slot, request.promise, request.placement = None, None, ()
            decisions.notes.append(Note(request.id, now, Happening.HELD, State.HELD, text))
            held.add(request.array_id or request.id)
        decisions.changed[request.id] = request
    store.commit(decisions, (), store.next_id(), now)
    return sorted(held), running


@contextmanager
def _as_head(home: Home, island: Island, epoch: int) -> Iterator[None]:
    if island.head.database is None:
        save_epoch(home, epoch)
        yield
        return
    with closing(Lease(home, island.head.database, island.name, epoch)) as lease:
        deadline = time.monotonic() + LEASE_SECONDS + 1
        while not lease.take():
            if time.monotonic() > deadline:
                raise Refused(
                    f"{lease.holder()} is the island's head. Run `ccs down --keep` on each "
                    "standby, and then there."
                )
            time.sleep(0.2)
        lease.renew(_LONGEST_RESTORE_SECONDS)
        try:
            yield
        finally:
            lease.renew(0)


def _restore_files(home: Home, charter: Charter, contents: Path, suffix: str) -> None:
    for path in (home.keys, home.charter, home.view_file, home.campaigns_wanted):
        if path.exists():
            path.rename(f"{path}_{suffix}")
        if (saved := contents / path.name).is_dir():
            path.mkdir(0o700)
            for file in saved.iterdir():
                write_atomically(path / file.name, file.read_bytes(), 0o600)
        elif saved.exists():
            write_atomically(path, saved.read_bytes(), 0o600)
    charter.save(home)
    if charter.members and (url := charter.declared.head.database):
        save_document(url, epoch_of(home), "charter", to_json(charter))
