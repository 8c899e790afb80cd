"""Creates tasks, and frees the tasks that waited for others. The step graph has the rules."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from sqlalchemy import Table, bindparam, delete, insert, select, update

from ccs.campaigns.service.bulk_write import Rows, insert_many, update_many
from ccs.campaigns.service.open_campaign import OpenCampaign, batches, number_of
from ccs.campaigns.service.step_graph import Gate
from ccs.campaigns.service.tables import AnyRow, edges, gates, parts, tasks
from ccs.client.campaigns.limits import MAX_GATHERED, MAX_TASKS
from ccs.model.errors import InvalidInput
from ccs.rpc.v1 import campaign_pb2 as pb

_WAITING, _FREE = pb.TASK_STATE_WAITING, pb.TASK_STATE_FREE
_COLUMNS = {
    tasks: ("id", "lane", "state", "rank", "blockers", "near", "spec"),
    edges: ("parent", "child"),
    parts: ("lane", "key", "source", "name", "node", "spec"),
}
_ALL_KEYS = b""
_KEY = b"="
"""The store puts this prefix before each key, so an empty key differs from `_ALL_KEYS`."""
_MAX_KEY_BYTES = 2_000
"""PostgreSQL limits an index entry to 2,704 bytes."""


class TooLarge(InvalidInput):
    pass


class GraphUpdate:
    """Collects changes, and writes them together in `settle`."""

    def __init__(self, open_campaign: OpenCampaign) -> None:
        self._db, self._flow = open_campaign.db, open_campaign.flow
        self._campaign = open_campaign.campaign
        self._rows: dict[Table, Rows] = {table: [] for table in _COLUMNS}
        self._holds: Counter[Gate] = Counter()
        self._finished: list[int] = []
        self._count = self._campaign.last_task
        self._added: Counter[tuple[int, int]] = Counter()
        self._base = open_campaign.id_of(0)
        self._ready = _WAITING if self._campaign.returns_to else _FREE
        """The state of a task that waits for no other. It is held during a retry (`hold_free`)."""

    def add(self, task: pb.TaskSpec, priority: int = 0, near: str | None = None) -> None:
        self._count += 1
        if self._count > MAX_TASKS:
            raise TooLarge(f"A campaign may have at most {MAX_TASKS:,} tasks. Make larger pieces.")
        step, parents = task.step, set(task.parents) if task.parents else ()
        id, state = self._base + self._count, _WAITING if parents else self._ready
        lane, spec = self._base + step, task.SerializeToString()
        self._rows[tasks].append((id, lane, state, -priority, len(parents), near, spec))
        self._added[step, state] += 1
        for parent in parents:
            self._rows[edges].append((self._base + parent, id))
        if self._flow.gatherers:
            self._holds.update(self._flow.held_by(step, task.values))

    def finish(
        self, id: int, task: pb.TaskSpec, outputs: Sequence[pb.Output], priority: int, node: str
    ) -> None:
        self._finished.append(id)
        for successor in self._flow.successors(task, outputs):
            if successor.step not in self._flow.gatherers:
                self.add(successor, priority, node)
                continue
            gate = self._flow.gate_of(successor)
            self._holds[gate] += 0  # This creates the gate if it is new.
            where = (self._base + gate.step, _stored(gate), task.step, successor.name, node)
            self._rows[parts].append((*where, successor.SerializeToString()))
        if self._flow.gatherers:
            self._holds.subtract(self._flow.held_by(task.step, task.values))

    def settle(self) -> None:
        self._write()
        if self._finished and any(step.waiting for step in self._campaign.steps):
            self._unblock()
        for place in self._flow.gatherers:  # In this order, each step affects only later steps.
            if self._hold(place):
                self._open(place)

    def _write(self) -> None:
        for table, rows in self._rows.items():
            insert_many(self._db, table, _COLUMNS[table], rows)
            rows.clear()
        for (step, state), number in self._added.items():
            self._campaign.steps[step].waiting += number if state == _WAITING else 0
            self._campaign.steps[step].free += number if state == _FREE else 0
        self._added.clear()
        self._campaign.last_task = self._count

    def _unblock(self) -> None:
        children: Counter[int] = Counter()
        for ids in batches(self._finished):
            children.update(self._db.scalars(select(edges.c.child).where(edges.c.parent.in_(ids))))
        for ids in batches(children):
            changes: Rows = []
            query = select(tasks.c.id, tasks.c.lane, tasks.c.blockers).where(tasks.c.id.in_(ids))
            for id, lane, blockers in self._db.execute(query).all():
                left = blockers - children[id]
                state = _WAITING if left else self._ready
                changes.append((left, state, id))
                progress = self._campaign.steps[number_of(lane)]
                progress.waiting -= state == _FREE
                progress.free += state == _FREE
            update_many(self._db, tasks, ("blockers", "state"), changes)

    def _hold(self, place: int) -> bool:
        """Update the counts of a step's gates. Return True if any gate was touched."""
        lane = self._base + place
        changed = {_stored(gate): gate for gate in self._holds if gate.step == place}
        for keys in batches(changed):
            query = select(gates.c.key).where(gates.c.lane == lane, gates.c.key.in_(keys))
            known = set(self._db.scalars(query))
            if new := [key for key in keys if key not in known]:
                rows = [
                    {"lane": lane, "key": key, "holds": self._holds[changed[key]]} for key in new
                ]
                self._db.execute(insert(gates), rows)
            if known:
                self._db.execute(
                    update(gates)
                    .where(gates.c.lane == lane, gates.c.key == bindparam("which"))
                    .values(holds=gates.c.holds + bindparam("more")),
                    [{"which": key, "more": self._holds[changed[key]]} for key in known],
                )
            for key in filter(None, new):
                self._campaign.steps[place].waiting += 1
                self._holds.update(self._flow.held_by_gate(changed[key]))
        return bool(changed)

    def _open(self, place: int) -> None:
        here = gates.c.lane == self._base + place
        if self._db.scalar(select(gates.c.holds).where(here, gates.c.key == _ALL_KEYS)):
            return
        unheld = self._db.scalars(select(gates.c.key).where(here, gates.c.holds == 0))
        for keys in batches(sorted(filter(None, unheld))):
            theirs = (parts.c.lane == self._base + place) & parts.c.key.in_(keys)
            rows = self._db.execute(
                select(parts.c.key, parts.c.node, parts.c.spec)
                .where(theirs)
                .order_by(parts.c.key, parts.c.source, parts.c.name)
            )
            for key, group in itertools.groupby(rows, lambda row: row.key):
                sizes: Counter[str] = Counter()
                task = self._flow.gathered(Gate(place, key[len(_KEY) :]), _specs(group, sizes))
                self.add(task, near=sizes.most_common(1)[0][0])
            for key in keys:
                self._holds.subtract(self._flow.held_by_gate(Gate(place, key[len(_KEY) :])))
            self._campaign.steps[place].waiting -= len(keys)
            self._db.execute(delete(parts).where(theirs))
            self._db.execute(delete(gates).where(here, gates.c.key.in_(keys)))
            self._write()


def _stored(gate: Gate) -> bytes:
    if gate.key is None:
        return _ALL_KEYS
    if len(gate.key) > _MAX_KEY_BYTES:
        raise TooLarge(f"A value to gather by may have at most {_MAX_KEY_BYTES:,} bytes.")
    return _KEY + gate.key


def _specs(rows: Iterator[AnyRow], sizes: Counter[str]) -> Iterator[pb.TaskSpec]:
    """Yield the parts in `rows`, and add up in `sizes` how many bytes each node holds."""
    for number, row in enumerate(rows):
        if number >= MAX_GATHERED:
            raise TooLarge(f"A task may gather at most {MAX_GATHERED:,} files. Gather by a key.")
        part = pb.TaskSpec.FromString(row.spec)
        sizes[row.node] += part.inputs[0].size
        yield part
