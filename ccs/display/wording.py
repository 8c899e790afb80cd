"""Times, resources and records, in words for people and as JSON for programs."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields
from datetime import UTC, datetime, timedelta

from ccs.client.results import Explanation, Loss, Record
from ccs.model.notation import count, format_duration, format_size, gpus_in_words
from ccs.model.states import State
from ccs.model.terms import Kind
from ccs.model.time import DAY, HOUR, MINUTE

STATE_COLOURS = {
    State.TENTATIVE: "magenta",
    State.HELD: "yellow",
    State.BLOCKED: "yellow",
    State.PLANNED: "blue",
    State.RUNNING: "green",
    State.COMPLETED: None,
    State.FAILED: "red",
    State.TIMEOUT: "red",
    State.CANCELLED: "bright_black",
}

_STAMP = re.compile(r"[1-9]\d{3}-\d\d-\d\dT\d\d:\d\d:\d\dZ")
_RECORD_FIELDS = (*(field.name for field in fields(Record)), "probable_start", "latest_start")


def clock(time: datetime, *, exact: bool = False) -> str:
    """Format a local time, with the day unless it is today, and seconds only where they matter."""
    now, local = datetime.now().astimezone(), time.astimezone()
    days = (local.date() - now.date()).days
    day = {-1: "yesterday ", 0: "", 1: "tomorrow "}.get(days)
    if day is None:
        day = f"{local:%a} " if 0 < days < 7 else f"{local:%Y-%m-%d} "
    precise = local.second and (exact or abs(local - now) < timedelta(minutes=10))
    zone = f" {local:%Z}" if is_repeated(time) else ""
    return day + local.strftime("%H:%M:%S" if precise else "%H:%M") + zone


def is_repeated(time: datetime) -> bool:
    """Whether local clocks show this time twice, because they are put back."""
    wall = time.astimezone().replace(tzinfo=None)
    return wall.replace(fold=0).timestamp() != wall.replace(fold=1).timestamp()


def distance(time: datetime) -> str:
    """`in 12 min`, `3 h ago` or `now`."""
    ahead = int(time.timestamp()) - int(datetime.now(UTC).timestamp())
    seconds = abs(ahead)
    minutes = round(seconds / MINUTE)
    if -1 <= ahead <= 0:
        return "now"
    if seconds < 100:
        length = f"{seconds} s"
    elif minutes < 100:
        length = f"{minutes} min"
    elif seconds < 2 * DAY:
        length = f"{round(seconds / HOUR, 1 if seconds < 10 * HOUR else 0):g} h"
    else:
        length = f"{round(seconds / DAY)} days"
    return f"in {length}" if ahead > 0 else f"{length} ago"


def when(time: datetime, *, exact: bool = False) -> str:
    return f"{clock(time, exact=exact)} ({distance(time)})"


def length(duration: timedelta) -> str:
    return format_duration(max(0, int(duration.total_seconds())))


def with_local_times(text: str) -> str:
    """Convert the UTC times in a message from the island to local times."""

    def local(stamp: re.Match[str]) -> str:
        try:
            return clock(datetime.fromisoformat(stamp[0]), exact=True)
        except (ValueError, OverflowError):
            return stamp[0]

    return _STAMP.sub(local, text)


def is_endless(record: Record) -> bool:
    """Whether this is a background job without a time, whose limit and end are only nominal."""
    return record.background and record.open_ended and not record.state.is_final


def noun(record: Record) -> str:
    if record.elements:
        return "array" if record.kind is Kind.JOB else "series"
    return record.kind


def title(record: Record) -> str:
    """`Job 7 (train)`."""
    name = f" ({record.name})" if record.name else ""
    return f"{noun(record).capitalize()} {record.ref}{name}"


def loss(loss: Loss) -> str:
    """`Job 7 (train) of alice: Runs on n1, and will be killed.`"""
    return f"{title(loss.record)} of {loss.record.user}: {with_local_times(loss.text)}"


def resources(record: Record) -> str:
    """`2 nodes, 8 CPUs, 16G, 1 GPU`."""
    parts = (
        count(record.node_count, "node") if record.node_count > 1 else "",
        count(record.cpus, "CPU"),
        format_size(record.memory_mib),
        gpus_in_words(record.gpu_fraction or record.gpus) if record.gpus else "",
    )
    return ", ".join(filter(None, parts))


def tally(states: Mapping[State, int]) -> str:
    """`4 running, 56 planned`."""
    order = sorted(State, key=lambda state: state is not State.RUNNING)
    return ", ".join(f"{states[state]} {state}" for state in order if states.get(state))


def standing(record: Record) -> str:
    """One sentence on where a request stands."""
    if record.elements:
        return f"{title(record)}: {tally(record.elements)}."
    if record.state is State.PLANNED and record.start:
        return f"{title(record)} starts {start(record)}."
    if record.state is State.TENTATIVE and record.lapses:
        return f"{title(record)} is tentative, and lapses {when(record.lapses, exact=True)}."
    verb = {State.TIMEOUT: "timed out", State.CANCELLED: "is cancelled"}.get(
        record.state, record.state if record.state.is_final else f"is {record.state}"
    )
    return f"{title(record)} {verb}{': ' + why if (why := cause(record)) else ''}."


def cause(record: Record) -> str:
    if record.reason:
        return with_local_times(record.reason).rstrip(".")
    return f"exit code {record.exit_code}" if record.exit_code else ""


def reasons(why: Explanation) -> list[str]:
    """The lines of an explanation, without the one that would repeat `standing`."""
    lines, reason = [*why.text.splitlines(), why.last_move], why.record.reason
    return [with_local_times(it) for it in lines if it and not it.endswith(f": {reason}.")]


def start(record: Record) -> str:
    """When a request that has a slot starts. Of a waiting one, people are told no other start."""
    assert record.start
    if record.probable_start is None:
        return "now" if distance(record.start) == "now" else when(record.start)
    if is_fixed(record):
        return f"{when(record.start, exact=True)}, fixed"
    text = two_starts(record.probable_start, record.latest_start)
    return f"{text}, if it is confirmed" if record.state is State.TENTATIVE else text


def two_starts(probable: datetime, latest: datetime | None, form: Callable[..., str] = when) -> str:
    """`probably 14:05 (in 5 min), at the latest 14:30:02 (in 30 min)`."""
    if latest is None:
        return f"probably {form(probable)}, with no promise of a latest start"
    return f"probably {form(probable)}, at the latest {form(latest, exact=True)}"


def is_fixed(record: Record) -> bool:
    """Whether it waits for a time that it has named. It then has only that one start."""
    return bool(record.at and record.latest_start and record.latest_start == record.start)


def latest(record: Record) -> str:
    """The latest start as a cell of a table."""
    if record.probable_start is None:
        return ""
    if is_fixed(record):
        return "fixed"
    return clock(record.latest_start, exact=True) if record.latest_start else "no promise"


def may_move(record: Record) -> bool:
    """Whether its `start` and `end` are only those of a slot, which people are not told."""
    return record.probable_start is not None and not is_fixed(record)


def end(record: Record) -> datetime | None:
    """When it has ended or is stopped. One that waits is taken to start at the latest."""
    if is_endless(record) or not (record.start and record.end):
        return None
    if record.elements or not may_move(record):
        return record.end
    return record.latest_start and record.latest_start + (record.end - record.start)


def as_document(record: Record) -> dict[str, object]:
    document = {name: getattr(record, name) for name in _RECORD_FIELDS}
    return document | {"time_limit": int(record.time_limit.total_seconds())}
