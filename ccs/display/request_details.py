"""The labelled details of one request."""

import shlex

from ccs.client.results import Record, Story
from ccs.display import use, wording
from ccs.display.conditions import conditions
from ccs.model.hosts import fold_hosts
from ccs.model.notation import format_size, listing
from ccs.model.states import State
from ccs.model.terms import Kind


def facts(story: Story) -> dict[str, object]:
    record = story.record
    waits = record.state is not State.RUNNING and not record.state.is_final
    is_bounded = not wording.is_endless(record)
    return {
        "user": record.user,
        "array": f"{record.array_id}, as {record.kind} {record.id}"
        if record.array_index is not None
        else "",
        "runs": shlex.join(story.arguments),
        "directory": story.directory,
        "image": story.image,
        "mounts": ", ".join(story.mounts),
        "output": story.output,
        "gets": f"{wording.resources(record)} in partition {record.partition}",
        "idle": use.idle(record, story.idle_gpus),
        "emulated": "nothing is really run" if record.emulated else "",
        "nodes": fold_hosts(record.nodes),
        "inside": f"reservation {record.inside}" if record.inside else "",
        "piece" if record.restartable else "time limit": is_bounded
        and wording.length(record.time_limit),
        **conditions(record),
        "after": listing(record.after, most=20),
        "after any": listing(record.after_any, most=20),
        "if it fails": listing(record.after_failure, most=20),
        "not before": record.not_before and wording.when(record.not_before),
        "submitted": wording.when(record.submitted),
        "starts" if waits else "started": record.start and _start(record),
        **_end(record),
        "used": _used(record),
        "that is": use.share_of_request(record),
        "GPU use": use.of_gpus(record),
        "next time": shlex.join(story.next_time),
        "labels": ", ".join(f"{key}={value}" for key, value in sorted(record.labels.items())),
        "attempt": str(record.attempt) if record.attempt > 1 else "",
        "exit code": "" if record.exit_code is None else str(record.exit_code),
        "elements": f"`ccs ls {record.id}` lists them" if record.elements else "",
    }


def _used(record: Record) -> str:
    if record.cpu_time is None:
        return ""
    memory = record.peak_memory_mib
    peak = f", and {format_size(memory)} of memory at most" if memory else ""
    return f"{wording.length(record.cpu_time)} of CPU time{peak}"


def _start(record: Record) -> str:
    assert record.start
    return wording.start(record) if record.probable_start else wording.when(record.start)


def _end(record: Record) -> dict[str, str]:
    end = wording.end(record)
    if wording.may_move(record):
        if record.open_ended or record.extend or record.restartable or not record.expected_end:
            return {}
        latest = (
            f", at the latest {wording.clock(end, exact=True)}"
            if end and not record.elements
            else ""
        )
        return {"ends": f"probably {wording.clock(record.expected_end)}{latest}"}
    if end is None:
        return {}
    took = ""
    if record.start and record.state.is_final:
        took = f", after {wording.length(end - record.start)}"
    return {_end_label(record): wording.when(end) + took}


def _end_label(record: Record) -> str:
    if record.state.is_final:
        return "ended"
    if record.restartable:
        return "piece ends"
    if record.open_ended or record.extend:
        return "safe until"
    if any(not (state.is_final or state is State.RUNNING) for state in record.elements or ()):
        return "ends about"  # The elements without a promise may yet move back.
    return "ends" if record.kind is Kind.RESERVATION else "ends by"
