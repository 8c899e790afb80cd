"""Combines the finishes of an attempt's parts into the result of the attempt."""

import time
from collections.abc import Iterable

from ccs.rpc.internal import work_pb2 as pb

_MOST_MS = 2**63


def is_fatal(finish: pb.Finish) -> bool:
    return finish.outcome in (pb.OUTCOME_LOST, pb.OUTCOME_UNFIT) or finish.failure == "launch"


def sum_up(first: pb.Finish, finishes: Iterable[pb.Finish]) -> pb.Finish:
    """Return the first node's result, unless trouble on another node caused that result."""
    parts = list({id(part): part for part in (first, *finishes)}.values())
    if len(parts) == 1:
        return first
    total = pb.Finish()
    total.CopyFrom(first)
    has_run = first.HasField("exit_code")
    fatal = [p for p in parts if is_fatal(p) and (p.ended <= first.ended or not has_run)]
    has_succeeded = has_run and first.exit_code == 0 and not first.stopped
    if fatal and not (has_succeeded and fatal[0].ended == first.ended):
        total.CopyFrom(fatal[0])
        if has_run and total.outcome == pb.OUTCOME_UNFIT:  # The job was growing onto the node.
            total.outcome = pb.OUTCOME_LOST
    elif not has_run and first.outcome == pb.OUTCOME_EXITED:  # It never ran, so it did not succeed.
        total.outcome, total.reason = pb.OUTCOME_UNFIT, "one of its nodes left before it began"
    elif starved := next((part for part in parts if part.failure == "memory"), None):
        total.failure, total.reason = starved.failure, starved.reason
    elif any(part.outcome == pb.OUTCOME_TIMED_OUT and part.ended <= first.ended for part in parts):
        total.outcome = pb.OUTCOME_TIMED_OUT  # That node reached the limit a moment sooner.
    for part in parts:
        total.unfit.update(part.unfit)
    if measured := [part for part in parts if part.HasField("cpu_time_ms")]:
        total.cpu_time_ms = sum(part.cpu_time_ms for part in measured)
        total.peak_memory_mib = max(part.peak_memory_mib for part in measured)
    gpus = pb.GpuTotals()
    for totals in (part.gpu_totals for part in parts if part.HasField("gpu_totals")):
        _add_gpus(gpus, totals)
    if gpus.ByteSize():
        total.gpu_totals.CopyFrom(gpus)
    return total


def _add_gpus(total: pb.GpuTotals, part: pb.GpuTotals) -> None:
    total.measured_ms = min(total.measured_ms + part.measured_ms, _MOST_MS)
    total.busy_ms = min(total.busy_ms + part.busy_ms, _MOST_MS)
    if part.HasField("peak_memory_mib"):
        total.peak_memory_mib = max(total.peak_memory_mib, part.peak_memory_mib)


def finish_now(
    attempt: pb.Attempt, outcome: "pb.Outcome.ValueType" = pb.OUTCOME_EXITED, reason: str = ""
) -> pb.Finish:
    """Make up the finish of a part that no agent has."""
    ended = int(time.time())
    return pb.Finish(attempt=attempt, outcome=outcome, ended=ended, reason=reason, stopped=True)
