"""What is special about a request: in lines for its receipt and story, in tags for a listing."""

from collections.abc import Mapping
from signal import Signals

from ccs.client.results import Record
from ccs.display.wording import clock, length, when, with_local_times
from ccs.model.notation import count, listing
from ccs.model.states import State

_UNITS = {"nodes": "node", "tasks": "task", "cpus": "CPU", "gpus": "GPU"}
_YIELDS = "it uses only what is idle, and waits again when that is needed"
_BORROWS = "it runs beyond its quota, and may be preempted until that has room"
_CHOICES = {
    "soonest": "the soonest start, then the largest",
    "largest": "the largest",
    "finish": "the earliest finish",
}


def conditions(record: Record) -> dict[str, str]:
    is_told = record.state is State.BLOCKED  # The reason of a blocked job says the same.
    lines = {
        "lapses": _lapses(record),
        "range": _range(record),
        "work": _work(record),
        "extends": _extends(record),
        "pieces": _pieces(record),
        "warning": _warning(record),
        "yields": _YIELDS if record.preemptible and not (is_told or record.borrowed) else "",
        "borrows": _BORROWS if record.borrowed and not record.state.is_final else "",
        "urgent": f"by order of {record.urgent_by}" if record.urgent_by else "",
        "deploys": f"{record.deploy}, before its start" if record.deploy else "",
        "deadline": _deadline(record),
        "spare": _spare(record),
        "lends": "what is idle, to background jobs" if record.lend else "",
        "released": _released(record),
        "open to": listing([*record.users, *(f"account {name}" for name in record.accounts)], 20),
        "licences": counts(record.licences),
        "needs": f"{counts(record.resources)} on each node" if record.resources else "",
        "account": record.account or "",
        "class": record.qos or "",
        "priority": str(record.priority or ""),
        "notices": ", to ".join(filter(None, [listing(record.notify), record.mail])),
    }
    return {label: text for label, text in lines.items() if text}


def tags(record: Record) -> list[str]:
    piece = f" (piece {record.attempt})" if record.attempt > 1 else ""
    words = (
        f"lapses {clock(record.lapses, exact=True)}" if record.lapses else "",
        f"{record.range} {_UNITS[record.range.of]}s" if record.range else "",
        "..".join(map(length, record.time_range or ())),
        f"extended {record.extended}/{record.extensions}" if record.extend else "",
        f"restartable{piece}" if record.restartable else "",
        sharing_tag(record),
        f"deploys {record.deploy}" if record.deploy else "",
        _deadline_tag(record),
        "lends" if record.lend else "",
        counts(record.licences),
        counts(record.resources),
        f"account {record.account}" if record.account else "",
        f"qos {record.qos}" if record.qos else "",
        f"priority {record.priority}" if record.priority else "",
    )
    return list(filter(None, words))


def signal_name(number: int) -> str:
    return Signals(number).name if number in tuple(Signals) else f"signal {number}"


def sharing_tag(record: Record) -> str:
    if record.urgent_by:
        return "urgent"
    if not record.preemptible or record.state is State.BLOCKED:
        return ""
    return "background" if record.background else "borrowed" if record.borrowed else "preemptible"


def _lapses(record: Record) -> str:
    if record.lapses is None:
        return ""
    return f"{when(record.lapses, exact=True)}, unless you `ccs confirm {record.ref}`"


def _range(record: Record) -> str:
    parts = []
    if span := record.range:
        steps = f", in steps of {span.step}" if span.step > 1 else ""
        steps = ", in powers of two" if span.powers_of_two else steps
        most = f"to {span.most}" if span.most else "or more"
        parts.append(f"{span.least} {most} {_UNITS[span.of]}s{steps}")
    if record.time_range:
        parts.append(" to ".join(map(length, record.time_range)))
    if not parts:
        return ""
    choice = _CHOICES.get(record.prefer or ("finish" if record.work else "soonest"), record.prefer)
    is_open = not record.attempt and not record.state.is_final
    return f"{', for '.join(parts)}; {'until it starts, ccs picks' if is_open else 'for'} {choice}"


def _work(record: Record) -> str:
    if not (record.work and record.range):
        return ""
    efficiency = (
        f", {record.efficiency:.0%} efficient at each doubling" if record.efficiency else ""
    )
    return f"{length(record.work)} on 1 {_UNITS[record.range.of]}{efficiency}"


def _extends(record: Record) -> str:
    if record.extend:
        times = "once" if record.extensions == 1 else f"up to {record.extensions} times"
        so_far = f"; {record.extended} so far" if record.extended else ""
        return f"by {length(record.extend)}, {times}, if no promise suffers{so_far}"
    if record.open_ended and not record.background and not record.state.is_final:
        if record.preemptible:
            return "by itself, for as long as it is not preempted"
        return "by itself, until another user or a fixed time needs its resources"
    return ""


def _pieces(record: Record) -> str:
    if record.total_time is None:
        return ""
    least = f"of at least {length(record.min_slice)}" if record.min_slice else "that fit the gaps"
    used = f"; {length(record.used)} so far" if record.used else ""
    return f"{least}, until it exits with 0 or has run for {length(record.total_time)}{used}"


def _warning(record: Record) -> str:
    if not (record.warning or record.warning_signal or record.restartable):
        return ""
    notice = length(record.warning) if record.warning else "shortly"
    signal = "SIGUSR1, if it catches that"
    if record.warning_signal:
        signal = signal_name(record.warning_signal)
    return f"{signal}, {notice} before it is stopped"


def _deadline(record: Record) -> str:
    if record.deadline is None:
        return ""
    deadline = when(record.deadline, exact=True)
    if record.agreement is None and record.state is State.CANCELLED:
        return f"{deadline}, withdrawn"
    if record.agreement is None:
        return deadline + ("" if record.state is State.TENTATIVE else ", agreed")
    return f"{deadline}, {outcome(record)}"


def outcome(record: Record) -> str:
    """Say whether an agreement that has ended was met."""
    assert record.agreement
    cause = with_local_times(record.agreement.cause or "").rstrip(".")
    return "met" if record.agreement.met else f"violated{cause and ': '}{cause}"


def _deadline_tag(record: Record) -> str:
    if record.agreement:
        return f"deadline {'met' if record.agreement.met else 'violated'}"
    return f"deadline {clock(record.deadline)}" if record.deadline else ""


def _spare(record: Record) -> str:
    parts = [count(record.spare_nodes, "node")] if record.spare_nodes else []
    parts += [length(record.spare_time)] if record.spare_time else []
    return f"{listing(parts)}, in case a node is lost" if parts else ""


def _released(record: Record) -> str:
    idle = record.release_idle
    return f"once it has had no job for {length(idle)}" if idle else ""


def counts(by_name: Mapping[str, int]) -> str:
    """Write licences or resources as their options take them."""
    return ", ".join(f"{name}:{number}" for name, number in sorted(by_name.items()))
