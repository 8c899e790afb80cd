"""What the ends of an attempt's parts say about the whole."""

import time
from collections.abc import Iterable

from ccs.rpc.internal import work_pb2 as pb


def is_fatal(finish: pb.Finish) -> bool:
    return finish.outcome in (pb.OUTCOME_LOST, pb.OUTCOME_UNFIT) or finish.failure == "launch"


def sum_up(first: pb.Finish, finishes: Iterable[pb.Finish]) -> pb.Finish:
    """The command's end, unless another node's trouble has brought that about."""
    parts = list({id(part): part for part in (first, *finishes)}.values())
    if len(parts) == 1:
        return first
    total = pb.Finish()
    total.CopyFrom(first)
    has_run = first.HasField("exit_code")
    fatal = [p for p in parts if is_fatal(p) and (p.ended <= first.ended or not has_run)]
    if fatal and not (has_run and first.exit_code == 0 and fatal[0].ended == first.ended):
        total.CopyFrom(fatal[0])
        if has_run and total.outcome == pb.OUTCOME_UNFIT:  # On a node that it was to grow onto.
            total.outcome = pb.OUTCOME_LOST
    elif not has_run and first.outcome == pb.OUTCOME_EXITED:  # That must not pass for success.
        total.outcome, total.reason = pb.OUTCOME_UNFIT, "one of its nodes left before it began"
    elif starved := next((part for part in parts if part.failure == "memory"), None):
        total.failure, total.reason = starved.failure, starved.reason
    elif first.exit_code and any(
        part.outcome == pb.OUTCOME_TIMED_OUT and part.ended <= first.ended for part in parts
    ):
        total.outcome = pb.OUTCOME_TIMED_OUT  # Its tasks heard of the limit a moment sooner.
    for part in parts:
        total.unfit.update(part.unfit)
    if measured := [part for part in parts if part.HasField("cpu_time_ms")]:
        total.cpu_time_ms = sum(part.cpu_time_ms for part in measured)
        total.peak_memory_mib = max(part.peak_memory_mib for part in measured)
    return total


def by_decree(
    attempt: pb.Attempt, outcome: "pb.Outcome.ValueType" = pb.OUTCOME_EXITED, reason: str = ""
) -> pb.Finish:
    """The end of a part that no agent has."""
    ended = int(time.time())
    return pb.Finish(attempt=attempt, outcome=outcome, ended=ended, reason=reason, stopped=True)
