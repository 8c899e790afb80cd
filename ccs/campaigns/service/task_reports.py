"""Records the pilots' reports of how tries have ended."""

from collections.abc import Iterable

from sqlalchemy import bindparam, select

from ccs.campaigns.service.bulk_write import update_many
from ccs.campaigns.service.open_campaign import OpenCampaign, batches, number_of
from ccs.campaigns.service.tables import AnyRow, tasks
from ccs.campaigns.service.task_graph import GraphUpdate
from ccs.launchers.jobs import TOO_LONG
from ccs.rpc.v1 import campaign_pb2 as pb

FREE_LOSSES = 5
"""How often a task may be lost beyond its retries. A loss is seldom the task's fault."""
_FREE_EVICTIONS = 100
"""This replaces `FREE_LOSSES` for background pilots, which are meant to be evicted."""

_KEPT_TRIES = 20
_MAX_GROUPS = 200
_MAX_MESSAGE = 2_000
_HELD = select(
    *(tasks.c.id, tasks.c.serial, tasks.c.pilot, tasks.c.rank, tasks.c.failures, tasks.c.losses),
    *(tasks.c.near, tasks.c.avoid, tasks.c.spec, tasks.c.history),
).where(tasks.c.id.in_(bindparam("ids", expanding=True)))
_SETTLED = ("pilot", "since", "state", "failures", "losses", "near", "avoid", "history")


def take_in(open_campaign: OpenCampaign, pilot: pb.Pilot, reports: Iterable[pb.Report]) -> None:
    """Record reports. A report counts only if the pilot holds the lease, and only once."""
    by_id = {open_campaign.id_of(report.number): report for report in reports}
    holder = open_campaign.id_of(pilot.number)
    graph_update, changes = GraphUpdate(open_campaign), []
    for ids in batches(by_id):
        for row in open_campaign.db.execute(_HELD, {"ids": ids}).all():
            if row.pilot == holder and row.serial == by_id[row.id].serial:
                changes.append(_settle(open_campaign, pilot, row, by_id[row.id], graph_update))
    if changes:
        update_many(open_campaign.db, tasks, _SETTLED, changes)
        graph_update.settle()
        open_campaign.end_if_finished()


def take_back(
    open_campaign: OpenCampaign, pilot: pb.Pilot, ending: "pb.Ending.ValueType", message: str = ""
) -> None:
    """End all the leases that a pilot still holds."""
    held = select(tasks.c.id, tasks.c.serial, tasks.c.since).where(
        tasks.c.pilot == open_campaign.id_of(pilot.number)
    )
    reports = [
        pb.Report(
            number=number_of(id),
            serial=serial,
            attempt=pb.Try(ending=ending, kind="lost", message=message, start=since),
        )
        for id, serial, since in open_campaign.db.execute(held)
    ]
    take_in(open_campaign, pilot, reports)


def _settle(
    open_campaign: OpenCampaign,
    pilot: pb.Pilot,
    row: AnyRow,
    report: pb.Report,
    graph_update: GraphUpdate,
) -> tuple[object, ...]:
    id, _, _, rank, failures, losses, near, avoid, spec, history = row
    task, attempt = pb.TaskSpec.FromString(spec), report.attempt
    ending, progress = attempt.ending, open_campaign.campaign.steps[task.step]
    attempt.node, attempt.pilot = pilot.node, pilot.number
    seconds = attempt.end - attempt.start if 0 < attempt.end - attempt.start < 1e9 else 0
    progress.running -= 1
    if ending in (pb.ENDING_DONE, pb.ENDING_LOST):
        progress.longest_seconds = max(progress.longest_seconds, seconds)
    state = pb.TASK_STATE_FREE
    if ending in (pb.ENDING_DONE, pb.ENDING_SKIPPED):
        state = pb.TASK_STATE_DONE
        progress.done += 1
        open_campaign.campaign.launchers[pilot.launcher].done += 1
        if ending == pb.ENDING_SKIPPED:
            progress.skipped += 1
        else:
            progress.seconds += seconds
            progress.command_seconds += min(seconds, attempt.command_seconds)
        graph_update.finish(id, task, report.outputs, -rank, pilot.node)
        for output in report.outputs:
            output.ClearField("pieces")
        history = _extended(history, pb.TaskHistory(tries=[attempt], outputs=report.outputs))
    elif ending in (pb.ENDING_FAILED, pb.ENDING_LOST):
        attempt.kind, attempt.message = attempt.kind[:40], attempt.message[-_MAX_MESSAGE:]
        failures += ending == pb.ENDING_FAILED
        losses += ending == pb.ENDING_LOST
        near, avoid, retries = None, pilot.node, open_campaign.flow.steps[task.step].retries
        spared = _FREE_EVICTIONS if open_campaign.flow.definition.pilots.background else FREE_LOSSES
        if failures > retries or losses > retries + spared or attempt.kind == TOO_LONG:
            state = pb.TASK_STATE_FAILED
            progress.failed += 1
        _group(open_campaign.campaign, task, report, is_final=state == pb.TASK_STATE_FAILED)
        history = _extended(history, pb.TaskHistory(tries=[attempt]))
    progress.free += state == pb.TASK_STATE_FREE
    return None, open_campaign.now, state, failures, losses, near, avoid, history, id


def _extended(history: bytes | None, more: pb.TaskHistory) -> bytes:
    if not history:
        return more.SerializeToString()
    whole = pb.TaskHistory.FromString(history)
    whole.MergeFrom(more)
    del whole.tries[:-_KEPT_TRIES]
    return whole.SerializeToString()


def _group(campaign: pb.Campaign, task: pb.TaskSpec, report: pb.Report, *, is_final: bool) -> None:
    """Count a failure in its group. A task that has failed for good is the preferred example."""
    groups = [group for group in campaign.failures if group.step == task.step]
    kind = report.attempt.kind
    if len(campaign.failures) >= _MAX_GROUPS and all(group.kind != kind for group in groups):
        kind = "other"
    group = next((each for each in groups if each.kind == kind), None)
    group = group or campaign.failures.add(step=task.step, kind=kind)
    if not group.tries or (is_final and not group.tasks):
        group.example_number, group.example_name = report.number, task.name
        group.example.CopyFrom(report.attempt)
    group.tries += 1
    group.tasks += is_final
