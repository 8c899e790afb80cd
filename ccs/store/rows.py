"""Requests to and from rows. What no query looks into is kept as JSON."""

import json
from dataclasses import fields
from functools import lru_cache
from typing import Any, TypeAlias

from sqlalchemy import Row as SqlRow

from ccs.model.machine import Gpu
from ccs.model.request import Demand, Kind, Request, Terms
from ccs.model.slot import Place, Placement, Share, Size, Slot
from ccs.model.states import State

Row: TypeAlias = SqlRow[*tuple[Any, ...]]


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
        "state": request.state.value,
        "reason": request.reason,
        "stopping": request.stopping and request.stopping.value,
        "promise": request.promise,
        "slot": json.dumps(request.slot) if request.slot and request.is_firm else None,
        "placement": json.dumps(request.placement) if request.placement else None,
        "attempt": request.attempt,
        "start": start,
        "end": end,
        "exit_code": request.exit_code,
    }


def unfinished_request_from_row(row: Row) -> Request:
    state = State(row.state)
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
        state=state,
        reason=row.reason,
        stopping=State(row.stopping) if row.stopping else None,
        slot=slot_from_json(row.slot) if row.slot else None,
        promise=row.promise,
        placement=placement_from_json(row.placement),
        attempt=row.attempt,
        started=row.start if state is State.RUNNING else None,
    )


@lru_cache(maxsize=1024)  # The elements of an array share their terms.
def terms_to_json(terms: Terms) -> str:
    """Defaults are left out, so that a new field needs no migration."""
    return json.dumps(_named(terms) | {"demand": _named(terms.demand)}, default=sorted)


@lru_cache(maxsize=1024)
def terms_from_json(text: str) -> Terms:
    terms = _frozen(json.loads(text))
    terms["demand"] = Demand(**_frozen(terms["demand"]))
    terms["kind"] = Kind(terms.get("kind", Kind.JOB))
    return Terms(**terms)


def slot_from_json(text: str) -> Slot:
    start, end, shares = json.loads(text)
    parsed = (Share._make([*share, tuple(map(Gpu._make, gpus))]) for *share, gpus in shares)
    return Slot(start, end, tuple(parsed))


def placement_from_json(text: str | None) -> Placement:
    return tuple(Place._make(map(tuple, place)) for place in json.loads(text or "[]"))


def _named(value: Terms | Demand) -> dict[str, object]:
    pairs = ((field, getattr(value, field.name)) for field in fields(value))
    return {field.name: value for field, value in pairs if value != field.default}


def _frozen(values: dict[str, Any]) -> dict[str, Any]:
    return {k: frozenset(v) if isinstance(v, list) else v for k, v in values.items()}
