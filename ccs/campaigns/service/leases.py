"""Chooses the tasks for a pilot."""

from collections.abc import Sequence

from sqlalchemy import bindparam, func, select

from ccs.campaigns.service import moved_results, pilot_sizing
from ccs.campaigns.service.bulk_write import Rows, update_many
from ccs.campaigns.service.open_campaign import OpenCampaign, batches, campaign_of, number_of
from ccs.campaigns.service.tables import IS_FREE, AnyRow, campaigns, tasks
from ccs.rpc.v1 import campaign_pb2 as pb

_AHEAD_SECONDS = 0.5
"""A pilot gets this much work beyond what it can start, so that it need not call for each task."""
_MOST_AT_ONCE = 1_000
_MOST_BYTES = 16 * 1024 * 1024
_SUSPECT_LOSSES = 2
"""A task that was lost this often may be what kills pilots, so it must not take a batch with it."""
_ELSEWHERE_SECONDS = 5
"""How long the node on which a task failed leaves that task to other nodes."""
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


def lease(open_campaign: OpenCampaign, pilot: pb.Pilot, queued: int) -> list[pb.Lease]:
    """Lease tasks for the exchange `pilot.sequence`, and subtract them from `pilot.idle`."""
    rows = _choose(open_campaign, pilot, queued)
    if not rows:
        return []
    leases, prints = _leases(open_campaign, rows, 1)
    holder = open_campaign.id_of(pilot.number)
    same = (pb.TASK_STATE_RUNNING, holder, pilot.sequence, open_campaign.now)
    changes: Rows = [
        (*same, lease.serial, fingerprint, row[0])
        for row, lease, fingerprint in zip(rows, leases, prints, strict=True)
    ]
    update_many(open_campaign.db, tasks, _OF_A_LEASE, changes)
    for each in leases:
        progress = open_campaign.campaign.steps[each.spec.step]
        progress.free -= 1
        progress.running += 1
    pilot.leases += len(leases)
    open_campaign.put(pilot)
    return leases


def leased_before(open_campaign: OpenCampaign, pilot: pb.Pilot) -> list[pb.Lease]:
    """Return the same leases to a pilot that repeats an exchange whose answer was lost."""
    query = select(*_COLUMNS).where(
        tasks.c.pilot == open_campaign.id_of(pilot.number), tasks.c.batch == pilot.sequence
    )
    return _leases(open_campaign, open_campaign.db.execute(query.order_by(tasks.c.id)).all(), 0)[0]


def oldest(open_campaign: OpenCampaign) -> dict[int, float]:
    """Return the age of each step's oldest lease, by the step's place."""
    query = (
        select(tasks.c.lane, func.min(tasks.c.since))
        .where(tasks.c.pilot.is_not(None), tasks.c.pilot.between(*open_campaign.ids))
        .group_by(tasks.c.lane)
    )
    rows = open_campaign.db.execute(query) if open_campaign.pilots else ()
    return {number_of(lane): open_campaign.now - since for lane, since in rows}


def is_held(open_campaign: OpenCampaign, number: int, serial: int) -> bool:
    query = select(tasks.c.state, tasks.c.serial).where(tasks.c.id == open_campaign.id_of(number))
    return tuple(open_campaign.db.execute(query).first() or ()) == (pb.TASK_STATE_RUNNING, serial)


def _leases(
    open_campaign: OpenCampaign, rows: Sequence[AnyRow], advance: int
) -> tuple[list[pb.Lease], list[bytes]]:
    leases, prints = [], []
    for id, _, _, _, serial, failures, _, spec in rows:
        lease = pb.Lease(number=number_of(id), serial=serial + advance, attempt=failures + 1)
        lease.spec.ParseFromString(spec)
        moved_results.move_inputs(open_campaign, lease.spec)
        leases.append(lease)
        prints.append(open_campaign.flow.fingerprint(lease.spec))
    earlier: dict[bytes, AnyRow] = {}
    for some in () if open_campaign.flow.definition.force else batches(prints):
        found = open_campaign.db.execute(_EARLIER, {"prints": some})
        earlier.update((row[0], row) for row in found)
    sources = {campaign_of(row.id) for row in earlier.values()}
    moved = {id: _moves_of(open_campaign, id) for id in sources}
    for lease, fingerprint in zip(leases, prints, strict=True):
        if fingerprint in earlier:
            _, id, history = earlier[fingerprint]
            lease.earlier.ParseFromString(history)
            moved_results.move_outputs(lease.earlier, moved[campaign_of(id)])
            del lease.earlier.tries[:-1]
            if (last := lease.earlier.tries[0]).ending == pb.ENDING_DONE:
                last.message = f"Done in campaign {campaign_of(id)}."
    return leases, prints


def _moves_of(open_campaign: OpenCampaign, id: int) -> Sequence[pb.Move]:
    query = select(campaigns.c.status).where(campaigns.c.id == id)
    return pb.Campaign.FromString(open_campaign.db.execute(query).scalar_one()).moves


def _choose(open_campaign: OpenCampaign, pilot: pb.Pilot, queued: int) -> list[AnyRow]:
    """Choose tasks by priority, then by inputs on this node, then by step, then by age."""
    flow, campaign, now = open_campaign.flow, open_campaign.campaign, open_campaign.now
    at_work = [each for each in open_campaign.pilots.values() if each.state in pilot_sizing.AT_WORK]
    candidates: list[tuple[tuple[int, bool, int, int], int, AnyRow]] = []
    ahead: dict[int, int] = {}
    for place, progress in enumerate(campaign.steps):
        if not progress.free or not pilot_sizing.can_run(pilot, place, flow, campaign, now):
            continue
        ahead[place] = _ahead(open_campaign, pilot, place, len(at_work))
        idle = pilot_sizing.fitting(flow.steps[place], pilot.idle)
        most = min(idle + max(0, ahead[place] - queued), _MOST_AT_ONCE)
        is_alone = not any(
            each.node != pilot.node and pilot_sizing.can_run(each, place, flow, campaign, now)
            for each in at_work
        )
        # Later steps go first, so that results come early. But the last few tasks of an earlier
        # one must not be left to the end, where all that follows from them would run alone.
        at_once = pilot_sizing.fitting(flow.steps[place], pilot.capacity) * len(at_work)
        is_tail = bool(flow.followers[place]) and progress.free <= _FEW_ROUNDS * at_once
        turn = place - 2 * len(flow.steps) if is_tail else -len(flow.above[place])
        for row in _free(open_campaign, place, pilot.node, most, idle, is_alone) if most else ():
            order = (row.rank - progress.priority, row.near != pilot.node, turn, row.id)
            candidates.append((order, place, row))
    chosen, size = [], 0
    for _, place, row in sorted(candidates, key=lambda candidate: candidate[0])[:_MOST_AT_ONCE]:
        if size > _MOST_BYTES:
            break
        if not queued and pilot_sizing.fitting(flow.steps[place], pilot.idle):
            pilot_sizing.take(flow.steps[place], pilot.idle)
        elif queued < ahead[place] and row.losses < _SUSPECT_LOSSES:
            queued += 1
        elif not pilot.idle.cpus:
            break  # Otherwise less urgent tasks would keep being queued ahead of this one.
        else:
            continue
        chosen.append(row)
        size += len(row.spec)
        if row.losses >= _SUSPECT_LOSSES:
            ahead = dict.fromkeys(ahead, 0)
    return chosen


def _ahead(open_campaign: OpenCampaign, pilot: pb.Pilot, place: int, pilots: int) -> int:
    """How many tasks a pilot may queue: only short ones, and never so many that others starve."""
    step, progress = open_campaign.flow.steps[place], open_campaign.campaign.steps[place]
    mean = pilot_sizing.mean_seconds(progress) if progress.skipped <= progress.done / 2 else 0.005
    if mean is None or step.nodes:
        return 0
    in_time = pilot_sizing.fitting(step, pilot.capacity) * int(_AHEAD_SECONDS / max(mean, 1e-4))
    # A few short tasks prove little, so queue no more than have been done.
    return min(in_time, progress.done, progress.free // (2 * pilots - 1))


def _free(
    open_campaign: OpenCampaign, place: int, node: str, most: int, idle: int, is_alone: bool
) -> list[AnyRow]:
    values = {"lane": open_campaign.id_of(place), "node": node, "most": most}
    rows = list(open_campaign.db.execute(_FREE if is_alone else _NOT_FAILED_HERE, values))
    if open_campaign.flow.steps[place].after and len(rows) == most:
        rows += open_campaign.db.execute(_NEAR, values)
    if not is_alone and len(rows) < idle:
        since = open_campaign.now - _ELSEWHERE_SECONDS
        rows += open_campaign.db.execute(
            _LONG_FREE, values | {"most": idle - len(rows), "since": since}
        )
    return list({row.id: row for row in rows}.values())
