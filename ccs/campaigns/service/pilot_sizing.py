"""Decides which tasks fit a pilot, and which new pilots the remaining work needs."""

import math
from collections.abc import Collection, Iterator

from ccs.campaigns.service.step_graph import StepGraph
from ccs.client.campaigns.limits import MAX_WIDTH
from ccs.model.time import HOUR, MINUTE
from ccs.rpc.v1 import campaign_pb2 as pb

WAITING = (pb.PILOT_STATE_WANTED, pb.PILOT_STATE_PENDING)
AT_WORK = (pb.PILOT_STATE_STARTING, pb.PILOT_STATE_RUNNING)

_START_UP_SECONDS = 1.0
"""No pilot is started for work that the present pilots will finish within this time."""
_TASKS_PER_LIFE = 4
_MARGIN = 1.25
_UNTIMED_MARGIN = 2
"""A task without a time limit may take longer than any before it, and not every pilot extends."""


def mean_seconds(progress: pb.StepProgress) -> float | None:
    timed = progress.done - progress.skipped
    return progress.seconds / timed if timed else None


def needed_seconds(step: pb.Step, progress: pb.StepProgress) -> float:
    return step.seconds or progress.longest_seconds


def fitting(step: pb.Step, capacity: pb.Capacity) -> int:
    """How many of the step's tasks fit side by side."""
    if step.nodes:
        return min(1, capacity.cpus)
    room = capacity.cpus // step.cpus
    if step.memory_mib:
        room = min(room, capacity.memory_mib // step.memory_mib)
    return min(room, capacity.gpus // step.gpus) if step.gpus else room


def take(step: pb.Step, capacity: pb.Capacity) -> None:
    capacity.cpus = 0 if step.nodes else capacity.cpus - step.cpus
    if not step.nodes:
        capacity.memory_mib -= step.memory_mib
        capacity.gpus -= step.gpus


def is_for(pilot: pb.Pilot, place: int, step: pb.Step) -> bool:
    return pilot.step == place if pilot.HasField("step") else not step.nodes


def can_run(
    pilot: pb.Pilot, place: int, flow: StepGraph, campaign: pb.Campaign, now: float
) -> bool:
    step = flow.steps[place]
    needed = needed_seconds(step, campaign.steps[place])
    # A fresh pilot that was sized for this task has as much time as any pilot will get.
    is_best = not pilot.leases and pilot.seconds >= min(needed, pilot.most_seconds)
    is_running = pilot.state == pb.PILOT_STATE_RUNNING
    in_time = is_best or (is_running and _has_time(pilot, step, needed, now))
    size = pilot.capacity if is_running else pilot.least
    return is_for(pilot, place, step) and in_time and fitting(step, size) > 0


def _has_time(pilot: pb.Pilot, step: pb.Step, needed: float, now: float) -> bool:
    """Whether a task fits before `pilot.end`, the first limit of the pilot's job.

    A pilot that a long task has kept beyond that limit may fill the time it can be extended by.
    """
    if step.seconds:
        return now + needed <= pilot.end
    end = pilot.end if now < pilot.end else pilot.extensible_until
    return now + _UNTIMED_MARGIN * needed < end


def has_work_ahead(pilot: pb.Pilot, flow: StepGraph, campaign: pb.Campaign, now: float) -> bool:
    def may_get_tasks(place: int) -> bool:
        above = (campaign.steps[each] for each in flow.above[place])
        own = campaign.steps[place]
        return bool(own.free or own.waiting) or any(each.free or each.running for each in above)

    return campaign.state == pb.CAMPAIGN_STATE_RUNNING and any(
        may_get_tasks(place) and can_run(pilot, place, flow, campaign, now)
        for place in range(len(flow.steps))
    )


def more_pilots(
    flow: StepGraph,
    campaign: pb.Campaign,
    pilots: Collection[pb.Pilot],
    launcher: int,
    most_pending: int,
    now: float,
) -> Iterator[pb.Pilot]:
    """Yield new pilots for a launcher. Pilots pending elsewhere may never start, so don't count."""
    counted = [
        each
        for each in pilots
        if each.state in AT_WORK or (each.state in WAITING and each.launcher == launcher)
    ]
    room = flow.definition.pilots.most - sum(each.launcher == launcher for each in counted)
    for place, progress in enumerate(campaign.steps):
        while progress.free and room > 0:
            able = [each for each in counted if can_run(each, place, flow, campaign, now)]
            short = _uncovered(flow.steps[place], progress, able)
            if short <= 0 or sum(each.state in WAITING for each in able) >= most_pending:
                break
            counted.append(_pilot_for(place, short, flow, campaign, launcher))
            room -= 1
            yield counted[-1]


def _uncovered(step: pb.Step, progress: pb.StepProgress, able: list[pb.Pilot]) -> int:
    """Count the free tasks that none of the `able` pilots is about to take."""
    idle = total = 0
    for pilot in able:
        if pilot.state == pb.PILOT_STATE_RUNNING:
            idle, total = idle + fitting(step, pilot.idle), total + fitting(step, pilot.capacity)
        else:
            coming = max(1, fitting(step, pilot.capacity))
            idle, total = idle + coming, total + coming
    mean = mean_seconds(progress)
    if mean is not None and progress.free * mean < total * _START_UP_SECONDS:
        return 0
    return progress.free - idle


def _pilot_for(
    place: int, tasks: int, flow: StepGraph, campaign: pb.Campaign, launcher: int
) -> pb.Pilot:
    step, settings = flow.steps[place], flow.definition.pilots
    needed = needed_seconds(step, campaign.steps[place])
    least_seconds = max(MINUTE, math.ceil(_MARGIN * needed))
    most_seconds = settings.seconds or max(HOUR, math.ceil(_TASKS_PER_LIFE * needed))
    # Memory and GPUs do not grow with a range of CPUs.
    is_diffuse = not (step.nodes or step.memory_mib or step.gpus)
    most_cpus = tasks * step.cpus if is_diffuse else step.cpus
    return pb.Pilot(
        launcher=launcher,
        state=pb.PILOT_STATE_WANTED,
        step=place if step.nodes else None,
        least=pb.Capacity(cpus=step.cpus, memory_mib=step.memory_mib, gpus=step.gpus),
        most_cpus=max(step.cpus, min(most_cpus, settings.cpus or most_cpus, MAX_WIDTH)),
        seconds=min(least_seconds, most_seconds),
        most_seconds=most_seconds,
        exclude=sorted(campaign.launchers[launcher].unfit),
    )
