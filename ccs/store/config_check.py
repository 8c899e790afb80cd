"""The one check that keeps a new config from ending running work, however it comes into force."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from ccs.engine.recovery import restore
from ccs.model.errors import Refused
from ccs.model.gpu import WHOLE
from ccs.model.hosts import fold_hosts
from ccs.model.machine import Island, Sharing
from ccs.model.notation import listing
from ccs.model.request import Request
from ccs.model.slot import nodes_of
from ccs.planner.plan import Plan
from ccs.store import copy_database, migrations
from ccs.store.backends import Backend
from ccs.store.database import Database
from ccs.store.formats import format_of
from ccs.store.reader import UNFINISHED, Reader
from ccs.store.rows import unfinished_request_from_row


def running_in(backend: Backend) -> list[Request]:
    """Return the running work in a planning database, which need not exist or be in use."""
    if not (found := format_of(backend)):
        return []
    with _readable(backend, found) as database:
        return list(map(unfinished_request_from_row, Reader(database).holding()))


def users_with_work(backend: Backend) -> set[str]:
    if not (found := format_of(backend)):
        return set()
    with _readable(backend, found) as database:
        rows = Reader(database).requests(states=UNFINISHED)
        return {unfinished_request_from_row(row).user for row in rows}


def spare(running: Sequence[Request], island: Island) -> None:
    """Raise Refused unless all this work can go on in `island`. The requests are modified."""
    on = {request.id: nodes_of(request.placement) for request in running}
    nodes = _changed_under(running, island)
    ids = {id for id, its in on.items() if nodes.intersection(its)}
    for request in restore(Plan(island), running):  # Recovery would end these.
        if request.id not in ids:
            ids.add(request.id)
            nodes.update(() if request.within and nodes else on[request.id])
    if ids:
        raise Refused(
            f"The config changes {fold_hosts(sorted(nodes))}, which would end what runs there: "
            f"{listing(sorted(ids))}. Wait for that, or cancel it, and try again then."
        )


def _changed_under(running: Sequence[Request], island: Island) -> set[str]:
    """Return the busy nodes that are gone, too small, moved, or shared in another way."""
    nodes = {node.name: node for node in island.nodes}
    shared = {each.name for each in island.partitions if each.sharing is Sharing.SHARED}
    used: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
    declared: dict[str, Counter[str]] = defaultdict(Counter)
    changed = set()
    for request in running:
        if request.slot is None or request.within:  # A reservation counts for its jobs.
            continue
        for share, place in zip(request.slot.shares, request.placement, strict=False):
            for name in place.nodes:
                node, was_shared = nodes.get(name), share.pool == name
                if (
                    node is None
                    or request.terms.demand.partition not in (node.partition, *node.also_in)
                    or was_shared != (node.partition in shared)
                ):
                    changed.add(name)
                elif not request.preemptible:
                    used[name].append((share.cpus, share.memory_mib, share.gpu_thousandths))
                    # A whole node holds all that it has, but its work needs only what it named.
                    declared[name].update(dict(request.terms.demand.resources))
    for name, shares in used.items():
        cpus, memory_mib, gpus = map(sum, zip(*shares, strict=True))
        node = nodes[name]
        is_short = cpus > node.cpus or memory_mib > node.memory_mib or gpus > WHOLE * len(node.gpus)
        if is_short or declared[name] - Counter(dict(node.resources)):
            changed.add(name)
    return changed


@contextmanager
def _readable(backend: Backend, found: int) -> Iterator[Database]:
    if found >= migrations.newest("planning"):
        with closing(Database(backend, "planning", writable=False)) as database:
            yield database
        return
    # After an upgrade the old daemons may still use the store, so only a copy is migrated.
    with tempfile.TemporaryDirectory(prefix="ccs-") as directory:
        copy_database.copy_out(backend, "planning", file := Path(directory, "planning.sqlite"))
        with copy_database.open_copy(file, "planning") as copy:
            copy.migrate()
            yield copy
