"""Estimates when a campaign will end, and makes the warnings for its owner."""

import math
from collections.abc import Collection, Iterator, Mapping

from ccs.campaigns.service.pilot_sizing import WAITING, fitting, mean_seconds
from ccs.campaigns.service.step_graph import StepGraph
from ccs.model.notation import count, format_duration, listing
from ccs.rpc.v1 import campaign_pb2 as pb

_ENOUGH_TO_JUDGE = 20
_SHORT_SECONDS = 0.05
"""This is about ten times the cost of leasing a task, starting a process and making a file."""


def expected_end(
    flow: StepGraph,
    campaign: pb.Campaign,
    pilots: Collection[pb.Pilot],
    oldest: Mapping[int, float],
    now: float,
) -> float | None:
    """Estimate the end from the pace of the running pilots, or else of the first pilot to start.

    A step that has finished no task yet is taken to be as slow as the step before it. `oldest`
    says by step how long its oldest running task has run.
    """
    running = [each for each in pilots if each.state == pb.PILOT_STATE_RUNNING]
    starts = [each.start for each in pilots if each.state in WAITING and each.start]
    if campaign.state != pb.CAMPAIGN_STATE_RUNNING or not (running or starts):
        return None
    left = _tasks_left(flow, campaign)
    means: list[float | None] = []
    chains: list[float] = []
    seconds = 0.0
    for place, (step, tasks) in enumerate(zip(flow.steps, left, strict=True)):
        guess = next((means[each] for each in step.after), None) or step.seconds or None
        means.append(mean := _mean(campaign.steps[place], guess, oldest.get(place, 0)))
        if tasks and mean is None:
            return None
        mean = mean or 0
        width = sum(fitting(step, each.capacity) for each in running) or 1
        seconds += tasks * mean / width
        chains.append(min(tasks, 1) * mean + max((chains[each] for each in step.after), default=0))
    return (now if running else max(now, min(starts))) + max(seconds, *chains)


def _mean(progress: pb.StepProgress, guess: float | None, oldest: float) -> float | None:
    """The first tasks to end are the shortest, so those that have not ended count too."""
    if (mean := mean_seconds(progress) or guess) is None:
        return None
    timed = progress.done - progress.skipped
    if timed == 1:  # One task is little evidence, and a lost one may have run for longer.
        mean = (mean + max(guess or 0, progress.longest_seconds)) / 2
    if oldest <= max(mean, progress.longest_seconds):
        return mean
    # It is taken to be halfway. The other running tasks may be like it, or may have just begun.
    late = max(progress.running / 2, 1)
    return (timed * mean + late * 2 * oldest) / (timed + late)


def _tasks_left(flow: StepGraph, campaign: pb.Campaign) -> list[float]:
    """Count each step's remaining tasks, including future ones. A running task counts half."""
    unfinished: list[float] = []
    for step, progress in zip(flow.steps, campaign.steps, strict=True):
        own = progress.waiting + progress.free + progress.running
        to_come = 0.0
        if step.after and not step.HasField("gather_by"):
            fed = campaign.steps[step.after[0]].done
            made = own + progress.done + progress.failed
            to_come = unfinished[step.after[0]] * (made / fed if fed else 1)
        unfinished.append(own + to_come)
    return [
        tasks - each.running / 2 for tasks, each in zip(unfinished, campaign.steps, strict=True)
    ]


def warnings(flow: StepGraph, campaign: pb.Campaign) -> Iterator[str]:
    for place, progress in enumerate(campaign.steps):
        of = f" of {progress.name}" if len(flow.steps) > 1 else ""
        mean = mean_seconds(progress)
        if mean is not None and progress.done - progress.skipped >= _ENOUGH_TO_JUDGE:
            staging = 1 - progress.command_seconds / progress.seconds if mean else 0
            if mean < _SHORT_SECONDS:
                yield (
                    f"Tasks{of} take only {mean * 1000:.1f} ms, so overhead dominates. "
                    "Make the pieces larger."
                )
            elif staging > 0.5:
                yield (
                    f"Tasks{of} spend {staging:.0%} of their time on staging, so overhead "
                    "dominates. Make the pieces larger."
                )
        limit = flow.definition.pilots.seconds
        cut = sum(
            group.tries
            for group in campaign.failures
            if group.step == place and group.kind == "pilot out of time"
        )
        if limit and progress.longest_seconds > limit / 2:
            longest = format_duration(math.ceil(progress.longest_seconds))
            yield (
                f"Tasks{of} take up to {longest}{' or more' if cut else ''}, which is too long for "
                f"pilots of {format_duration(limit)}. Make the pieces smaller, or pilots longer."
            )
        elif cut and not progress.done:
            yield f"Tasks{of} were too long for their pilots. Make the pieces smaller."


def troubles(campaign: pb.Campaign) -> Iterator[str]:
    """Describe the problems of the campaign's launchers."""
    for launcher in campaign.launchers:
        on = f"On {launcher.name}, " if launcher.name else ""
        if launcher.unfit:
            nodes = sorted(launcher.unfit)
            verb = "is" if len(nodes) == 1 else "are"
            yield f"{on}{listing(nodes)} {verb} unfit: {launcher.unfit[nodes[0]]}"
        if launcher.error:
            times = f" ({count(launcher.failures, 'failure')} in a row)" * (launcher.failures > 1)
            yield f"Pilots {'of ' + launcher.name if on else 'here'} fail{times}: {launcher.error}"
        if launcher.unattended:
            yield (
                f"No process of yours drives the launcher {launcher.name}. "
                f"`ccs campaign resume {campaign.id}` starts one."
            )
