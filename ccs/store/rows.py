"""Requests to and from rows. What no query looks into is kept as JSON."""

import json
import re
from collections.abc import Callable
from dataclasses import asdict, fields
from functools import lru_cache
from operator import attrgetter
from typing import Any, TypeAlias

from ccs.model.machine import Gpu
from ccs.model.request import Progress, Request
from ccs.model.slot import Place, Placement, Share, Size, Slot
from ccs.model.states import State
from ccs.model.terms import Demand, Dimension, Kind, Prefer, Range, Terms

Row: TypeAlias = Any
"""A named tuple with the columns of its query."""

_FRESH = asdict(Progress())
_progress_values = attrgetter(*_FRESH)
_FRESH_VALUES = tuple(_FRESH.values())
_DEFAULTS = {kind: [(f.name, f.default) for f in fields(kind)] for kind in (Terms, Demand, Range)}
_READERS: dict[str, Callable[[Any], object]] = {
    "demand": lambda saved: Demand(**_read(saved)),
    "range": lambda saved: Range(**_read(saved)),
    "licences": lambda saved: frozenset(map(tuple, saved)),
    "labels": lambda saved: frozenset(map(tuple, saved)),
    "kind": Kind,
    "dimension": Dimension,
    "prefer": Prefer,
}


def request_to_row(request: Request) -> dict[str, object]:
    start, end = request.window or (None, request.ended)
    return {
        "id": request.id,
        "user": request.user,
        "submitted": request.submitted,
        "array_id": request.array_id,
        "array_index": request.array_index,
        "array_at_once": request.array_at_once,
        "terms": terms_to_json(request.terms),
        "duration": request.duration,
        **request.size._asdict(),
        "state": request.shown_state.value,
        "real_state": request.state.value,
        "reason": request.reason,
        "progress": _progress_to_json(request.progress),
        "stopping": request.stopping and request.stopping.value,
        "promise": request.promise,
        "slot": json.dumps(request.slot) if request.slot and request.is_firm else None,
        "placement": json.dumps(request.placement) if request.placement else None,
        "attempt": request.attempt,
        "started": request.started,
        "ended": request.ended,
        "start": start,
        "end": end,
        "exit_code": request.exit_code,
    }


def unfinished_request_from_row(row: Row) -> Request:
    return Request(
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
        stopping=State(row.stopping) if row.stopping else None,
        slot=slot_from_json(row.slot) if row.slot else None,
        promise=row.promise,
        placement=placement_from_json(row.placement),
        attempt=row.attempt,
        started=row.started,
        ended=row.ended,
        exit_code=row.exit_code,
        progress=progress_from_json(row.progress),
    )


@lru_cache(maxsize=4096)  # The elements of an array share their terms.
def terms_to_json(terms: Terms) -> str:
    """Defaults are left out, so that a new field needs no migration."""
    return json.dumps(terms, default=_plain)


@lru_cache(maxsize=4096)
def terms_from_json(text: str) -> Terms:
    return Terms(**_read(json.loads(text)))


def labels_pattern(key: str, value: str) -> str:
    """A regular expression for stored terms that have this label. Text has its quotes escaped."""
    text = r'"(?:[^"\\]|\\.)*"'
    return rf'"labels": \[(?:\[{text}, {text}\], )*{re.escape(json.dumps([key, value]))}'


def progress_from_json(text: str) -> Progress:
    return Progress() if text == "{}" else Progress(**json.loads(text))


def slot_from_json(text: str) -> Slot:
    start, end, shares = json.loads(text)
    parsed = (Share._make([*share, tuple(map(Gpu._make, gpus))]) for *share, gpus in shares)
    return Slot(start, end, tuple(parsed))


def placement_from_json(text: str | None) -> Placement:
    return tuple(Place._make(map(tuple, place)) for place in json.loads(text)) if text else ()


def _progress_to_json(progress: Progress) -> str:
    values = _progress_values(progress)
    if values == _FRESH_VALUES:  # As for nearly all of a large array.
        return "{}"
    pairs = zip(_FRESH, values, strict=True)
    return json.dumps({name: value for name, value in pairs if value != _FRESH[name]})


def _plain(value: Terms | Demand | Range | frozenset[Any]) -> object:
    if isinstance(value, frozenset):
        return sorted(value)
    defaults = _DEFAULTS[type(value)]
    return {name: item for name, default in defaults if (item := getattr(value, name)) != default}


def _read(saved: dict[str, Any]) -> dict[str, Any]:
    return {name: _READERS.get(name, _frozen)(value) for name, value in saved.items()}


def _frozen(value: object) -> object:
    return frozenset(value) if isinstance(value, list) else value
