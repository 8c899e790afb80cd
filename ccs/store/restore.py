"""Restores a backup, allowing for what the island may have done since the backup was made.

Counters leap over any ids given out since, no attempt is started twice, and waiting jobs and
campaigns are held, since they may have run. Withdrawn access has a module of its own.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from sqlalchemy import BigInteger, LargeBinary, column, delete, insert, select, table, update

from ccs.config.cluster_config import ClusterConfig
from ccs.config.home import Home, write_atomically
from ccs.config.snapshot import to_json
from ccs.engine.events import Decisions
from ccs.model.errors import CcsError, InvalidInput, Refused
from ccs.model.history import EventKind, Note
from ccs.model.machine import Island
from ccs.model.states import State
from ccs.model.time import stamp
from ccs.rpc.v1.campaign_pb2 import CAMPAIGN_STATE_PAUSED, CAMPAIGN_STATE_RUNNING, Campaign
from ccs.store import config_check, copy_database, migrations, revoked_access
from ccs.store.backends import backend_for
from ccs.store.backup import WAS_DOWN, Manifest
from ccs.store.database import Database
from ccs.store.deferred_cancels import deferred_cancels
from ccs.store.lease import LEASE_SECONDS, Lease, epoch_of, save_document, save_epoch
from ccs.store.location import save_location
from ccs.store.reader import UNFINISHED, Reader
from ccs.store.rows import unfinished_request_from_row
from ccs.store.tables import counters, events, nodes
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
    """The ids of the jobs and arrays that were held."""
    running: list[int]
    set_aside: str | None
    """The suffix of the databases that were replaced."""
    paused_campaigns: list[int]
    revoked_tokens: int
    unconfirmed_hosts: list[str]
    rights_unconfirmed: bool


def restore(
    home: Home,
    cluster_config: ClusterConfig,
    manifest: Manifest,
    contents: Path,
    *,
    replace: bool,
    hold: bool,
    next_id: int | None,
) -> Restored:
    """Restore the unpacked backup `contents` under this cluster config. No daemon may run."""
    island, age = cluster_config.island(), max(int(time.time()) - manifest.made, 0)
    for name in manifest.databases:
        with copy_database.open_copy(contents / f"{name}.sqlite", name) as copy:
            copy.migrate()
    names = migrations.names()
    present = [name for name in names if copy_database.exists(backend_for(home, island, name))]
    if present and not replace:
        place = "The database in head.database" if island.head.database else home.path
        raise Refused(f"{place} holds an island. --replace sets its data aside, and deletes none.")

    last, leap = _last_place(home, island, manifest), _LEAP + _LEAP_A_SECOND * age
    is_move = not hold and (contents / WAS_DOWN).exists()
    cluster_config, revoked = revoked_access.withdraw(
        home, last, cluster_config, contents, leap, is_move=is_move
    )
    with copy_database.open_copy(contents / "planning.sqlite", "planning") as copy:
        moved_on = _catch_up(home, last, copy) if last else {}
        cancelled = {id for id, state in moved_on.items() if state == State.CANCELLED}
        _spare_running_work(home, island, copy, set(moved_on))
        next_id = _leap(copy, leap, next_id, _next_id_in_place(home, island))
        held, running = _hold_unfinished(
            copy, manifest, lambda id: (hold or id in moved_on) and id not in cancelled
        )
    paused = []
    if "campaigns" in manifest.databases:
        with copy_database.open_copy(contents / "campaigns.sqlite", "campaigns") as copy:
            _leap_campaigns(copy, leap // _REQUESTS_A_CAMPAIGN)
            paused = _pause_campaigns(copy, manifest) if hold or moved_on else []

    suffix = time.strftime("before_%Y%m%d_%H%M%S", time.gmtime())
    # Agents refuse an older epoch, and no island changes its head more than once a second.
    with _as_head(home, island, max(manifest.epoch + age + 1, epoch_of(home))):
        for name in present:
            copy_database.set_aside(backend_for(home, island, name), name, suffix)
        _restore_files(home, cluster_config, contents, suffix)
        for name in manifest.databases:
            copy_database.copy_in(
                contents / f"{name}.sqlite", name, backend_for(home, island, name)
            )
        # The engine applies these before it starts anything.
        if cancelled and not deferred_cancels(home, island).add(dict.fromkeys(cancelled, "")):
            raise CcsError("The cancels since the backup cannot be stored. Make room, and repeat.")
    save_location(home, island)
    doubts = list(cluster_config.unconfirmed), cluster_config.rights_unconfirmed
    return Restored(next_id, held, running, suffix if present else None, paused, revoked, *doubts)


def _last_place(home: Home, island: Island, manifest: Manifest) -> Island | None:
    """Return the config that names the store on which the island last ran, if it is known."""
    if island.head.database and copy_database.exists(backend_for(home, island, "planning")):
        return island
    with suppress(CcsError):
        island = home.island()
    # Each restore raises the epoch, so a home with a lower one was left before the backup.
    return island if island.head.database or epoch_of(home) >= manifest.epoch else None


def _catch_up(home: Home, place: Island, copy: Database) -> dict[int, str | None]:
    """Take the nodes' states from the store in `place`, if it can be read and continues the backup.

    Returns the state of each request that has begun, ended or been held since the backup.
    """
    later = Database(backend_for(home, place, "planning"), "planning", writable=False)
    last = copy.rows(select(events).order_by(events.c.sequence.desc()).limit(1))
    with suppress(CcsError), closing(later):
        if last and last == later.rows(select(events).where(events.c.sequence == last[0].sequence)):
            then, now = (
                {(row.id, row.attempt, row.state == State.HELD) for row in rows}
                for rows in (Reader(it).requests(states=UNFINISHED) for it in (copy, later))
            )
            in_every_format = (it for it in nodes.columns if it is not nodes.c.changed)
            if states := [row._asdict() for row in later.rows(select(*in_every_format))]:
                with copy.writing() as connection:
                    connection.execute(delete(nodes))
                    connection.execute(insert(nodes), states)
            return {id: (row := Reader(later).request(id)) and row.state for id, *_ in then - now}
    return {}


def _spare_running_work(home: Home, island: Island, copy: Database, over: set[int]) -> None:
    """Refuse a config that would end work which ran at the backup and may still run."""
    running = list(map(unfinished_request_from_row, Reader(copy).holding()))
    ids = {request.id for request in running} - over
    if not island.head.addresses:  # All nodes are on this host.
        ids &= {int(it.name.partition(".")[0]) for it in home.spool.glob("*/attempts/[0-9]*.*")}
    ids |= {request.within for request in running if request.id in ids and request.within}
    try:
        config_check.spare([request for request in running if request.id in ids], island)
    except Refused as refusal:
        refusal.add_note("Restore with a --config that has those nodes as they were.")
        raise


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


def _hold_unfinished(
    copy: Database, manifest: Manifest, holds: Callable[[int], bool]
) -> tuple[list[int], list[int]]:
    store, decisions, now = Writer(copy), Decisions(), int(time.time())
    text = f"Held: it may have run since the backup of {stamp(manifest.made)}, which was restored."
    held, running = set(), []
    for request in map(unfinished_request_from_row, store.requests(states=UNFINISHED)):
        if request.is_reservation or request.state is State.HELD:
            continue
        if request.state is State.RUNNING:
            request.current.is_from_backup = True
            running.append(request.id)
        elif holds(request.id):
            request.become(State.HELD)
            request.slot, request.promise, request.placement = None, None, ()
            decisions.notes.append(Note(request.id, now, EventKind.HELD, State.HELD, text))
            held.add(request.array_id or request.id)
        decisions.changed[request.id] = request
    store.commit(decisions, (), store.next_id(), now)
    return sorted(held), running


def _leap_campaigns(copy: Database, leap: int) -> None:
    last = column("value", BigInteger)
    with copy.writing() as connection:
        connection.execute(update(table("counters", last)).values(value=last + leap))


def _pause_campaigns(copy: Database, manifest: Manifest) -> list[int]:
    id, status = column("id", BigInteger), column("status", LargeBinary)
    campaigns, paused = table("campaigns", id, status), []
    with copy.writing() as connection:
        for row in connection.execute(select(campaigns).order_by(id)).all():
            if (campaign := Campaign.FromString(row.status)).state == CAMPAIGN_STATE_RUNNING:
                campaign.state = CAMPAIGN_STATE_PAUSED
                campaign.reason = f"it may have ended since the backup of {stamp(manifest.made)}"
                change = update(campaigns).where(id == row.id)
                connection.execute(change.values(status=campaign.SerializeToString()))
                paused.append(row.id)
    return paused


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


def _restore_files(home: Home, cluster_config: ClusterConfig, contents: Path, suffix: str) -> None:
    for path in (home.keys, home.cluster_config, home.view_file, home.campaigns_wanted):
        if path.exists():
            path.rename(f"{path}_{suffix}")
        if (saved := contents / path.name).is_dir():
            path.mkdir(0o700)
            for file in saved.iterdir():
                write_atomically(path / file.name, file.read_bytes(), 0o600)
        elif saved.exists():
            write_atomically(path, saved.read_bytes(), 0o600)
    cluster_config.save(home)
    if cluster_config.members and (url := cluster_config.declared.head.database):
        save_document(url, epoch_of(home), "charter", to_json(cluster_config))
