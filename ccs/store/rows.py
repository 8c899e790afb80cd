"""Converts requests to and from rows. Fields that no query looks into are kept as JSON."""

import json
from collections.abc import Callable
from dataclasses import fields
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

from ccs.model import attempt as phases
from ccs.model.attempt import Attempt
from ccs.model.gpu import Gpu, GpuPart
from ccs.model.machine import NodeState
from ccs.model.request import Request, Usage
from ccs.model.slot import Place, Placement, Share, Size, Slot
from ccs.model.states import State
from ccs.model.terms import Dimension, Kind, Prefer, Range, ResourceRequest, Terms
from ccs.model.use import GpuTotals, Idleness
from ccs.store.search_keys import search_columns

Row: TypeAlias = Any
"""A named tuple with the columns of its query."""


class Progress(NamedTuple):
    """The keys and defaults of the JSON in the column `progress`.

    These names are the stored format and must not change, whatever the model calls its fields.
    `_progress_to_json` and `_read_progress` translate.
    """

    lapses: int | None = None
    lead: int = 0
    trail: int = 0
    chores: dict[str, str] | None = None
    withheld: bool = False
    cut_short: str | None = None
    restored: bool = False
    stopped: int | None = None
    extensions: int = 0
    warned: bool = False
    used: int = 0
    losses: int = 0
    spare_nodes: int = 0
    breach: str | None = None
    cpu_seconds: int = 0
    gpu_seconds: int = 0
    metered: int | None = None
    prepaid: int = 0
    cpu_time_ms: int | None = None
    peak_memory_mib: int | None = None
    failure: str | None = None
    doubtful: int | None = None
    held_by: str | None = None
    idle_since: int | None = None
    host: int | None = None
    preemptible: bool = False
    borrowed: bool = False
    preemption: tuple[int, int, str] | None = None
    urgent_by: str | None = None
    gpu_totals: tuple[int, int, int | None] | None = None
    idleness: tuple[int, int, int | None] | None = None

    def held(self, row: Row, now: int) -> tuple[int, int]:
        """Return CPU and GPU seconds up to now. The engine meters only at a resize and an end."""
        until = now if row.ended is None else row.ended
        since = 0 if self.metered is None else max(until - self.metered, 0)
        return self.cpu_seconds + row.cpus * since, self.gpu_seconds + round(gpus_of(row) * since)

    def idle_gpus(self, row: Row) -> int:
        attempt, gpus, _ = self.idleness or (0, 0, None)
        return gpus if row.state == State.RUNNING and attempt == row.attempt else 0


_FRESH = Progress()
_progress_fields = attrgetter(
    *("current", "usage", "lapses", "lead", "trail", "spare_nodes"),
    *("times_extended", "losses", "breach", "preemptible"),
)
_FRESH_FIELDS = _progress_fields(Request(0, "", 0, Terms(), 0, Size()))
_WAITING = frozenset({"held", "blocked", "planned"})
_DEFAULTS = {
    kind: [(f.name, f.default) for f in fields(kind)] for kind in (Terms, ResourceRequest, Range)
}
_READERS: dict[str, Callable[[Any], object]] = {
    "demand": lambda saved: ResourceRequest(**_read(saved)),
    "range": lambda saved: Range(**_read(saved)),
    "licences": lambda saved: frozenset(map(tuple, saved)),
    "resources": lambda saved: frozenset(map(tuple, saved)),
    "labels": lambda saved: frozenset(map(tuple, saved)),
    "kind": Kind,
    "dimension": Dimension,
    "prefer": Prefer,
}


def request_to_row(request: Request) -> dict[str, object]:
    attempt = request.current
    start, end = request.window or (None, attempt.ended)
    return {
        "id": request.id,
        "user": request.user,
        "submitted": request.submitted,
        "array_id": request.array_id,
        "array_index": request.array_index,
        "array_at_once": request.array_at_once,
        **_columns_of(request.terms),
        "duration": request.duration,
        **request.size._asdict(),
        "state": request.shown_state.value,
        "real_state": request.state.value,
        "reason": request.reason,
        "progress": _progress_to_json(request),
        "stopping": request.stopping and request.stopping.value,
        "promise": request.promise,
        "slot": json.dumps(request.slot) if request.slot and request.is_firm else None,
        "placement": json.dumps(request.placement) if request.placement else None,
        "attempt": request.attempt,
        "started": attempt.started,
        "ended": attempt.ended,
        "start": start,
        "end": end,
        "exit_code": attempt.exit_code,
    }


def unfinished_request_from_row(row: Row) -> Request:
    request = Request(
        id=row.id,
        user=row.user,
        submitted=row.submitted,
        terms=terms_from_json(row.terms),
        duration=row.duration,
        size=Size(row.nodes, row.cpus, row.memory_mib, row.gpus),
        array_id=row.array_id,
        array_index=row.array_index,
        array_at_once=row.array_at_once,
        state=State(row.real_state),
        reason=row.reason,
        slot=slot_from_json(row.slot) if row.slot else None,
        promise=row.promise,
        placement=placement_from_json(row.placement),
        attempt=row.attempt,
    )
    if row.progress != "{}" or row.real_state not in _WAITING:
        _read_progress(request, row)
    request.preemptible |= request.terms.background  # Format 1 has only the term.
    return request


@lru_cache(maxsize=4096)  # The elements of an array share their terms.
def _columns_of(terms: Terms) -> dict[str, object]:
    return {"terms": terms_to_json(terms), **search_columns(terms)}


def terms_to_json(terms: Terms) -> str:
    """Defaults are left out, so that a new field needs no migration."""
    return json.dumps(terms, default=_plain)


@lru_cache(maxsize=4096)
def terms_from_json(text: str) -> Terms:
    return Terms(**_read(json.loads(text)))


def progress_from_json(text: str) -> Progress:
    return _FRESH if text == "{}" else Progress(**json.loads(text))


def slot_from_json(text: str) -> Slot:
    start, end, shares = json.loads(text)
    return Slot(start, end, tuple(_share(*share) for share in shares))


def _share(*fields: Any) -> Share:
    share = Share(*fields)
    gpus, resources = map(Gpu._make, share.gpus), ((name, n) for name, n in share.resources)
    part = share.gpu_part and GpuPart._make(share.gpu_part)
    return share._replace(gpus=tuple(gpus), resources=tuple(resources), gpu_part=part)


def gpus_of(row: Row) -> float:
    """Return the GPUs that a request is charged for, which may be a part of one."""
    return float(row.gpus and row.gpus * terms_from_json(row.terms).demand.gpu_weight)


def node_state_from_row(row: Row) -> NodeState:
    gpus_out = tuple((index, cause) for index, cause in json.loads(row.gpus_out or "[]"))
    return NodeState(row.down, row.deployed, row.drained, row.unwell, gpus_out)


def placement_from_json(text: str | None) -> Placement:
    return tuple(Place._make(map(tuple, place)) for place in json.loads(text)) if text else ()


def _read_progress(request: Request, row: Row) -> None:
    progress = progress_from_json(row.progress)
    request.current = Attempt(
        phase=_phase_of(row, progress),
        started=row.started,
        ended=row.ended,
        exit_code=row.exit_code,
        failure=progress.failure,
        warned=progress.warned,
        cut_short=progress.cut_short,
        lender=progress.host,
        borrowed=progress.borrowed,
        preemption=phases.Preemption(*progress.preemption) if progress.preemption else None,
        urgent_by=progress.urgent_by,
        metered=progress.metered,
        prepaid=progress.prepaid,
        # A row of format 1 goes on naming the doubtful attempt after a requeue.
        is_from_backup=progress.doubtful == row.attempt and row.real_state not in _WAITING,
    )
    request.usage = Usage(
        cpu_seconds=progress.cpu_seconds,
        gpu_seconds=progress.gpu_seconds,
        cpu_time_ms=progress.cpu_time_ms,
        peak_memory_mib=progress.peak_memory_mib,
        run_time=progress.used,
        gpu_totals=GpuTotals(*progress.gpu_totals) if progress.gpu_totals else None,
        idleness=Idleness(*progress.idleness) if progress.idleness else None,
    )
    request.lead, request.trail = progress.lead, progress.trail
    request.lapses, request.spare_nodes = progress.lapses, progress.spare_nodes
    request.times_extended, request.losses = progress.extensions, progress.losses
    request.breach, request.preemptible = progress.breach, progress.preemptible


def _phase_of(row: Row, progress: Progress) -> phases.Phase:
    """A row has flags for the phase. `withheld` means that a running request has no processes."""
    if row.real_state in _WAITING:
        return phases.Waiting(progress.held_by)
    if row.real_state != "running":
        return phases.ENDED
    nodes = tuple(progress.chores or ())
    if not row.stopping:
        if not progress.withheld:
            return phases.Executing(progress.idle_since)
        return phases.Deploying(nodes) if nodes else phases.AWAITING_LAUNCH
    outcome = State(row.stopping)
    if not progress.withheld:
        return phases.Stopping(outcome, progress.stopped or 0)
    return (phases.Restoring if progress.restored else phases.Aborting)(outcome, nodes)


def _progress_to_json(request: Request) -> str:
    if _progress_fields(request) == _FRESH_FIELDS:  # This is so for nearly all of a large array.
        return "{}"
    attempt, phase, usage = request.current, request.current.phase, request.usage
    is_restoring = isinstance(phase, phases.Restoring)
    progress = Progress(
        lapses=request.lapses,
        lead=request.lead,
        trail=request.trail,
        chores=dict.fromkeys(attempt.script_nodes, "restore" if is_restoring else "setup") or None,
        withheld=isinstance(phase, (phases.AwaitingLaunch, phases.Scripted)),
        cut_short=attempt.cut_short,
        restored=is_restoring,
        stopped=phase.since if isinstance(phase, phases.Stopping) else None,
        extensions=request.times_extended,
        warned=attempt.warned,
        used=usage.run_time,
        losses=request.losses,
        spare_nodes=request.spare_nodes,
        breach=request.breach,
        cpu_seconds=usage.cpu_seconds,
        gpu_seconds=usage.gpu_seconds,
        metered=attempt.metered,
        prepaid=attempt.prepaid,
        cpu_time_ms=usage.cpu_time_ms,
        peak_memory_mib=usage.peak_memory_mib,
        failure=attempt.failure,
        doubtful=request.attempt if attempt.is_from_backup else None,
        held_by=request.held_by,
        idle_since=phase.idle_since if isinstance(phase, phases.Executing) else None,
        host=attempt.lender,
        preemptible=request.preemptible,
        borrowed=attempt.borrowed,
        preemption=attempt.preemption,
        urgent_by=attempt.urgent_by,
        gpu_totals=usage.gpu_totals,
        idleness=usage.idleness,
    )
    values = zip(Progress._fields, progress, _FRESH, strict=True)
    return json.dumps({key: value for key, value, default in values if value != default})


def _plain(value: Terms | ResourceRequest | Range | frozenset[Any]) -> object:
    if isinstance(value, frozenset):
        return sorted(value)
    defaults = _DEFAULTS[type(value)]
    return {name: item for name, default in defaults if (item := getattr(value, name)) != default}


def _read(saved: dict[str, Any]) -> dict[str, Any]:
    return {name: _READERS.get(name, _frozen)(value) for name, value in saved.items()}


def _frozen(value: object) -> object:
    return frozenset(value) if isinstance(value, list) else value
