"""Chooses the tasks for a pilot."""

from collections.abc import Sequence

from sqlalchemy import bindparam, select

from ccs.campaigns.service import staffing
from ccs.campaigns.service.bulk import Rows, update_many
from ccs.campaigns.service.ledger import Ledger, batches
from ccs.campaigns.service.tables import IS_FREE, AnyRow, tasks
from ccs.rpc.v1 import campaign_pb2 as pb

_AHEAD_SECONDS = 0.5
"""A pilot gets so much work beyond what it can start, so that it need not call for each task."""
_MOST_AT_ONCE = 1_000
_MOST_BYTES = 16 * 1024 * 1024
_SUSPECT_LOSSES = 2
"""A task that was lost so often may be what kills pilots, and must not take a batch with it."""
_ELSEWHERE_SECONDS = 5
"""How long the node on which a task failed stays idle, to let another take it."""
_FEW_ROUNDS = 4

_COLUMNS = (
    *(tasks.c.id, tasks.c.lane, tasks.c.rank, tasks.c.near, tasks.c.serial),
    *(tasks.c.failures, tasks.c.losses, tasks.c.spec),
)
_FREE = (
    select(*_COLUMNS)
    .where(IS_FREE, tasks.c.lane == bindparam("lane"))
    .order_by(tasks.c.rank, tasks.c.id)
    .limit(bindparam("most"))
)
_NEAR = _FREE.where(tasks.c.near == bindparam("node"))
_NOT_FAILED_HERE = _FREE.where(tasks.c.avoid.is_distinct_from(bindparam("node")))
_LONG_FREE = _FREE.where(tasks.c.avoid == bindparam("node"), tasks.c.since < bindparam("since"))
_OF_A_LEASE = ("state", "pilot", "batch", "since", "serial", "fingerprint")
_EARLIER = (
    select(tasks.c.fingerprint, tasks.c.id, tasks.c.history)
    .where(tasks.c.fingerprint.in_(bindparam("prints", expanding=True)))
    .where(tasks.c.state == pb.TASK_STATE_DONE)
    .order_by(tasks.c.id)
)


def lease(ledger: Ledger, pilot: pb.Pilot, queued: int) -> list[pb.Lease]:
    """For the exchange that `pilot.sequence` counts. What is leased is taken from `pilot.idle`."""
    rows = _choose(ledger, pilot, queued)
    if not rows:
        return []
    leases, prints = _leases(ledger, rows, 1)
    same = (pb.TASK_STATE_RUNNING, ledger.id_of(pilot.number), pilot.sequence, ledger.now)
    changes: Rows = [
        (*same, lease.serial, fingerprint, row[0])
        for row, lease, fingerprint in zip(rows, leases, prints, strict=True)
    ]
    update_many(ledger.db, tasks, _OF_A_LEASE, changes)
    for each in leases:
        progress = ledger.campaign.steps[each.spec.step]
        progress.free -= 1
        progress.running += 1
    pilot.leases += len(leases)
    ledger.put(pilot)
    return leases


def leased_before(ledger: Ledger, pilot: pb.Pilot) -> list[pb.Lease]:
    """For a pilot that repeats an exchange, because the answer did not reach it."""
    query = select(*_COLUMNS).where(
        tasks.c.pilot == ledger.id_of(pilot.number), tasks.c.batch == pilot.sequence
    )
    return _leases(ledger, ledger.db.execute(query.order_by(tasks.c.id)).all(), 0)[0]


def is_held(ledger: Ledger, number: int, serial: int) -> bool:
    query = select(tasks.c.state, tasks.c.serial).where(tasks.c.id == ledger.id_of(number))
    return tuple(ledger.db.execute(query).first() or ()) == (pb.TASK_STATE_RUNNING, serial)


def _leases(
    ledger: Ledger, rows: Sequence[AnyRow], advance: int
) -> tuple[list[pb.Lease], list[bytes]]:
    leases, prints = [], []
    for id, _, _, _, serial, failures, _, spec in rows:
        lease = pb.Lease(number=ledger.number_of(id), serial=serial + advance, attempt=failures + 1)
        lease.spec.ParseFromString(spec)
        leases.append(lease)
        prints.append(ledger.flow.fingerprint(lease.spec))
    earlier: dict[bytes, AnyRow] = {}
    for some in () if ledger.flow.definition.force else batches(prints):
        earlier.update((row[0], row) for row in ledger.db.execute(_EARLIER, {"prints": some}))
    for lease, fingerprint in zip(leases, prints, strict=True):
        if fingerprint in earlier:
            _, id, history = earlier[fingerprint]
            lease.earlier.ParseFromString(history)
            del lease.earlier.tries[:-1]
            if (last := lease.earlier.tries[0]).ending == pb.ENDING_DONE:
                last.message = f"Done in campaign {ledger.campaign_of(id)}."
    return leases, prints


def _choose(ledger: Ledger, pilot: pb.Pilot, queued: int) -> list[AnyRow]:
    """By priority, then what lies on this node, then by step, then the oldest."""
    flow, campaign = ledger.flow, ledger.campaign
    at_work = [each for each in ledger.pilots.values() if each.state in staffing.AT_WORK]
    candidates: list[tuple[tuple[int, bool, int, int], int, AnyRow]] = []
    ahead: dict[int, int] = {}
    for place, progress in enumerate(campaign.steps):
        if not progress.free or not staffing.can_run(pilot, place, flow, campaign, ledger.now):
            continue
        ahead[place] = _ahead(ledger, pilot, place, len(at_work))
        idle = staffing.fitting(flow.steps[place], pilot.idle)
        most = min(idle + max(0, ahead[place] - queued), _MOST_AT_ONCE)
        is_alone = not any(
            each.node != pilot.node and staffing.can_run(each, place, flow, campaign, ledger.now)
            for each in at_work
        )
        # Later steps go first, so that results come early. But the last few tasks of an earlier
        # one must not be left to the end, where all that follows from them would run alone.
        at_once = staffing.fitting(flow.steps[place], pilot.capacity) * len(at_work)
        is_tail = bool(flow.followers[place]) and progress.free <= _FEW_ROUNDS * at_once
        turn = place - 2 * len(flow.steps) if is_tail else -len(flow.above[place])
        for row in _free(ledger, place, pilot.node, most, idle, is_alone) if most else ():
            order = (row.rank - progress.priority, row.near != pilot.node, turn, row.id)
            candidates.append((order, place, row))
    chosen, size = [], 0
    for _, place, row in sorted(candidates, key=lambda candidate: candidate[0])[:_MOST_AT_ONCE]:
        if size > _MOST_BYTES:
            break
        if not queued and staffing.fitting(flow.steps[place], pilot.idle):
            staffing.take(flow.steps[place], pilot.idle, 1)
        elif queued < ahead[place] and row.losses < _SUSPECT_LOSSES:
            queued += 1
        elif not pilot.idle.cpus:
            break  # Or lesser tasks would be queued past this one, again and again.
        else:
            continue
        chosen.append(row)
        size += len(row.spec)
        if row.losses >= _SUSPECT_LOSSES:
            ahead = dict.fromkeys(ahead, 0)
    return chosen


def _ahead(ledger: Ledger, pilot: pb.Pilot, place: int, pilots: int) -> int:
    """Only what is known to be short, and never so much that other pilots go without."""
    step, progress = ledger.flow.steps[place], ledger.campaign.steps[place]
    mean = staffing.mean_seconds(progress) if progress.skipped <= progress.done / 2 else 0.005
    if mean is None or step.nodes:
        return 0
    in_time = staffing.fitting(step, pilot.capacity) * int(_AHEAD_SECONDS / max(mean, 1e-4))
    # A few short tasks prove little.
    return min(in_time, progress.done, progress.free // (2 * pilots - 1))


def _free(
    ledger: Ledger, place: int, node: str, most: int, idle: int, is_alone: bool
) -> list[AnyRow]:
    values = {"lane": ledger.id_of(place), "node": node, "most": most}
    rows = list(ledger.db.execute(_FREE if is_alone else _NOT_FAILED_HERE, values))
    if ledger.flow.steps[place].after and len(rows) == most:
        rows += ledger.db.execute(_NEAR, values)
    if not is_alone and len(rows) < idle:
        since = ledger.now - _ELSEWHERE_SECONDS
        rows += ledger.db.execute(_LONG_FREE, values | {"most": idle - len(rows), "since": since})
    return list({row.id: row for row in rows}.values())
