"""Converts the engine's decisions to orders for the agents, and their news to events."""

import os
from collections.abc import Callable, Iterator
from functools import cache

from ccs.engine import events
from ccs.engine.ending import survives_loss
from ccs.engine.idle_gpus import is_watched, may_be_ended
from ccs.model.operations import IdleGpus
from ccs.model.states import State
from ccs.model.use import GpuTotals
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.internal.agent_pb2 import News
from ccs.rpc.v1.request_pb2 import Command
from ccs.store.reader import Reader

_OUTCOMES = {
    pb.OUTCOME_TIMED_OUT: events.Outcome.TIMED_OUT,
    pb.OUTCOME_LOST: events.Outcome.LOST,
    pb.OUTCOME_UNFIT: events.Outcome.UNFIT,
}
_REPORTS_PER_NOTICE = 10
"""How often an agent confirms that a job is idle, between the warning and the end."""


def orders_for(
    decisions: events.Decisions, store: Reader, idle: IdleGpus | None = None
) -> pb.Orders:
    idle = idle or IdleGpus()
    command = cache(lambda id: Command.FromString(store.command(id)))
    return pb.Orders(
        starts=[
            *(_job(start, command, idle) for start in (*decisions.updates, *decisions.starts)),
            *map(_deploy_script, decisions.deploy_scripts),
        ],
        stops=map(_attempt, decisions.stops),
        signals=[
            pb.Signal(attempt=_attempt(attempt), number=number, only_if_caught=only_if_caught)
            for attempt, number, only_if_caught in decisions.signals
        ],
        forgets=map(_attempt, decisions.forgets),
    )


def events_from(news: News) -> Iterator[events.Event]:
    for finish in news.finishes:
        yield events.Finished(
            finish.attempt.id,
            finish.attempt.number,
            _OUTCOMES.get(finish.outcome, events.Outcome.EXITED),
            finish.exit_code if finish.HasField("exit_code") else None,
            finish.ended or None,
            finish.reason or None,
            finish.attempt.chore,
            finish.cpu_time_ms if finish.HasField("cpu_time_ms") else None,
            finish.peak_memory_mib if finish.HasField("peak_memory_mib") else None,
            finish.failure or None,
            tuple(sorted(finish.unfit.items())),
            finish.stopped,
            _gpu_totals(finish.gpu_totals) if finish.HasField("gpu_totals") else None,
        )
    for idle in news.idle:
        yield events.GpusIdle(idle.attempt.id, idle.attempt.number, idle.gpus)
    for health in news.health:
        yield events.Checked(health.node, health.problem or None)
    for devices in news.devices:
        yield events.GpusOut(devices.node, tuple(sorted(devices.unusable_gpus.items())))
    if news.users_back:
        yield events.AgentsBack(frozenset(news.users_back))
    if news.nodes_down:
        yield events.NodesDown(tuple(news.nodes_down), "its agent does not answer")
    if news.nodes_up:
        yield events.NodesUp(tuple(news.nodes_up))


def _gpu_totals(totals: pb.GpuTotals) -> GpuTotals:
    peak = totals.peak_memory_mib if totals.HasField("peak_memory_mib") else None
    return GpuTotals(totals.measured_ms, min(totals.busy_ms, totals.measured_ms), peak)


def _attempt(attempt: events.AttemptId) -> pb.Attempt:
    return pb.Attempt(id=attempt.id, number=attempt.number, chore=attempt.chore)


def _deploy_script(deploy: events.DeployScript) -> pb.Start:
    script = os.fsencode(deploy.script)
    return pb.Start(
        attempt=_attempt(deploy.attempt),
        command=Command(arguments=[script], directory=os.path.dirname(script)),
        seats=[pb.Seat(node=deploy.node)],
        limit=deploy.limit,
        deployment=deploy.deployment,
    )


def _job(start: events.Start, command: Callable[[int], Command], idle: IdleGpus) -> pb.Start:
    job, nodes = start.request, set(start.nodes)
    assert job.slot is not None
    seats = [
        pb.Seat(
            node=node,
            tasks=share.tasks // share.nodes + (position < share.tasks % share.nodes),
            cores=place.cores,
            gpus=place.gpus,
            memory_mib=share.memory_mib,
            gpu_thousandths=share.gpu_part.thousandths if share.gpu_part else 0,
            gpu_memory_mib=share.gpu_part.memory_mib if share.gpu_part else 0,
        )
        for share, place in zip(job.slot.shares, job.placement, strict=True)
        for position, node in enumerate(place.nodes)
        if node in nodes
    ]
    time_left = (job.terms.duration or 0) - job.usage.run_time - job.duration
    order = pb.Start(
        attempt=pb.Attempt(id=job.id, number=job.attempt),
        command=command(job.array_id or job.id),
        seats=seats,
        limit=start.limit,
        grace=start.grace,
        gone_by=start.gone_by,
        overtime=start.overtime,
        array_id=job.array_id,
        array_index=job.array_index,
        name=job.terms.name,
        deployment=job.terms.deploy or "",
        started=job.started or 0,
        unfinished=job.terms.restartable and time_left > 0,
        user=job.user,
        account=job.terms.account or "",
        partition=job.terms.demand.partition or "",
        only_adopt=job.current.is_from_backup,
        leased=survives_loss(job) or job.stopping is State.PLANNED,
    )
    if is_watched(job):
        order.idle_after = idle.tell_after
        if idle.notice and may_be_ended(job):
            order.idle_repeat = max(idle.notice // _REPORTS_PER_NOTICE, 1)
    return order
