"""The API's messages as the SDK's results."""

import functools
import os
from collections import deque
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import repeat
from pathlib import Path
from typing import Any, TypeVar

from google.protobuf.message import Message

from ccs.client import results
from ccs.model import slot
from ccs.model.errors import CcsError, Denied, Refused
from ccs.model.gpu import Gpu
from ccs.model.output import output_path
from ccs.model.term_declaration import Syntax
from ccs.model.terms import TERMS, Kind
from ccs.rpc.convert import KIND_FROM_PROTO, STATE_FROM_PROTO
from ccs.rpc.errors import error_from_proto
from ccs.rpc.v1 import island_pb2 as api
from ccs.rpc.v1 import request_pb2 as pb

_R = TypeVar("_R", bound=results.Record)
_FIRMNESS = {api.Firmness.Value(f"FIRMNESS_{each.name}"): each for each in results.Firmness}
_NO_TIME = timedelta()

# Fields that a record has under the same names, with their values where they are not set.
_AS_THEY_ARE = {
    **dict.fromkeys(("id", "node_count", "cpus", "memory_mib", "gpus", "attempt", "extended"), 0),
    **dict.fromkeys(("cpu_seconds", "gpu_seconds"), 0),
    **dict.fromkeys(("exit_code", "array_id", "array_index", "peak_memory_mib", "failure")),
    **dict.fromkeys(("mean_gpu_load", "peak_gpu_memory_mib")),
    "user": "",
    **dict.fromkeys(("emulated", "preemptible", "borrowed"), False),
    "urgent_by": None,
}
_TIMES = dict.fromkeys(("submitted", "start", "end", "promised_start", "lapses"))
_BLANK: dict[str, Any] = {
    **_AS_THEY_ARE,
    **_TIMES,
    **dict.fromkeys(("state", "reason", "agreement", "cpu_time")),
    **dict.fromkeys(("expected_start", "expected_end", "expected_range")),
    "nodes": (),
    "elements": {},
    "index_range": None,
    "time_limit": _NO_TIME,
    "used": _NO_TIME,
}

_TERM_READERS: dict[Syntax | None, Callable[[Any], Any]] = {
    **dict.fromkeys(("words", "hosts", "ids"), tuple),
    **dict.fromkeys(("counts", "labels"), dict),
    **dict.fromkeys(("duration", "durations"), lambda it: timedelta(0, it.seconds) or None),
    "time": lambda it: _time(it.seconds),
}
_NOT_ASKED: dict[str, Any] = {
    it.in_record: _TERM_READERS[it.syntax](()) if it.default == frozenset() else it.default
    for it in TERMS.values()
} | {"partition": ""}
_MAPPINGS = ["elements", *(key for key, default in _NOT_ASKED.items() if default == {})]


def record(message: pb.Record) -> results.Record:
    return _filled(results.Record, _record_fields(message))


def receipt(message: api.SubmitResponse) -> results.Receipt:
    own = {
        "repeated": message.repeated,
        "partition_gpus": message.partition_gpus,
        "advice": message.advice or None,
        "waits_longer_if": message.waits_longer_if or None,
        "warnings": tuple(message.warnings[:]),
    }
    return _filled(results.Receipt, _record_fields(message.record) | own)


def _filled(cls: type[_R], values: dict[str, Any]) -> _R:
    """Make a record from all its fields. Calling the class would slow a long listing down."""
    record = object.__new__(cls)
    deque(map(object.__setattr__, repeat(record), values, values.values()), maxlen=0)
    return record


def _record_fields(message: pb.Record) -> dict[str, Any]:
    """Only the fields that are set are read, since most are not."""
    fields = _BLANK | _asked(message.terms.SerializeToString())
    for field, value in message.ListFields():
        if (name := field.name) in _AS_THEY_ARE:
            fields[name] = value
        elif name in _TIMES:
            fields[name] = _time(value.seconds)
        elif read := _READERS.get(name):
            fields |= read(value)
    for name in _MAPPINGS:
        fields[name] = fields[name].copy()
    return fields


def _expected(forecast: pb.Forecast) -> dict[str, Any]:
    return {
        "expected_start": _time(forecast.start.seconds),
        "expected_end": _time(forecast.end.seconds),
        "expected_range": (_time(forecast.earliest.seconds), _time(forecast.latest.seconds)),
    }


_READERS: dict[str, Callable[[Any], dict[str, Any]]] = {
    "state": lambda state: {"state": STATE_FROM_PROTO[state]},
    "reason": lambda reason: {"reason": reason or None},
    "nodes": lambda nodes: {"nodes": tuple(nodes[:])},
    "time_limit": lambda limit: {"time_limit": timedelta(0, limit.seconds)},
    "used": lambda used: {"used": timedelta(0, used.seconds)},
    "cpu_time_ms": lambda ms: {"cpu_time": timedelta(milliseconds=ms)},
    "elements": lambda all: {"elements": {STATE_FROM_PROTO[it.state]: it.count for it in all}},
    "index_range": lambda both: {"index_range": tuple(both)},
    "agreement": lambda it: {"agreement": results.Agreement(it.met, it.cause or None)},
    "expected": _expected,
}


@functools.lru_cache(maxsize=4096)
def _asked(serialised: bytes) -> dict[str, Any]:
    """Decode terms with a cache, since most records of a long listing share a few."""
    terms = pb.Terms.FromString(serialised)
    asked = _NOT_ASKED.copy()
    for field, value in (*terms.ListFields(), *terms.demand.ListFields()):
        if it := TERMS.get(field.name):
            read = _TERM_READERS.get(it.syntax)
            asked[it.in_record] = read(value) if read else value
    kind = KIND_FROM_PROTO[terms.kind]
    shortest, longest = asked["asked_time"], asked.pop("longest")
    return asked | {
        "kind": kind,
        "range": _range(terms) if terms.HasField("range") else None,
        "time_range": (shortest, longest) if longest else None,
        "total_time": shortest if asked["restartable"] else None,
        "open_ended": kind is Kind.JOB and not (shortest or asked["work"] or asked["extend"]),
        "extensions": terms.extensions or int(terms.HasField("extend")),
    }


def _range(terms: pb.Terms) -> results.Range:
    span = terms.range
    return results.Range(
        of=span.dimension.removesuffix("_per_task"),
        least=getattr(terms.demand, span.dimension),
        most=optional(span, "most"),
        step=span.step or 1,
        powers_of_two=span.powers_of_two,
    )


def event(message: pb.Event) -> results.Event:
    return results.Event(
        sequence=message.sequence,
        request_id=message.request_id,
        array_id=optional(message, "array_id"),
        time=_time(message.time.seconds),
        what=message.what,
        state=STATE_FROM_PROTO[message.state],
        text=message.text,
        cause=message.cause or None,
    )


def error(error: CcsError) -> CcsError:
    """Turn a refusal into the SDK's own kind of refusal, and leave other errors as they are."""
    if isinstance(error, Denied):
        return results.Denied(str(error))
    if isinstance(error, Refused):
        return results.Refused(str(error), map(offer, error.offers))
    return error


def submitted(outcome: api.SubmitOutcome) -> results.Receipt | CcsError:
    if outcome.HasField("error"):
        return error(error_from_proto(outcome.error))
    return receipt(outcome.receipt)


def withdrawn(outcome: api.WithdrawOutcome) -> results.Record | CcsError:
    if outcome.HasField("error"):
        return error(error_from_proto(outcome.error))
    return record(outcome.record)


def starts(message: api.ListStartsResponse) -> dict[int, datetime]:
    return dict(zip(message.ids[:], map(_time, message.starts[:]), strict=True))


def story(message: api.GetRecordResponse) -> results.Story:
    job, command = record(message.record), message.command

    def file(pattern: bytes) -> Path | None:
        if not pattern or job.elements:
            return None
        place = job.id, job.array_id, job.array_index, "".join(job.nodes[:1])
        return _path(output_path(command.directory, pattern, *place))

    return results.Story(
        record=job,
        history=tuple(map(event, message.history)),
        arguments=tuple(map(os.fsdecode, message.command.arguments)),
        directory=_path(message.command.directory),
        output=_path(message.output_path),
        image=os.fsdecode(message.command.container.image) or None,
        mounts=tuple(
            os.fsdecode(b"%s:%s%s" % (it.source, it.destination, b":ro" if it.read_only else b""))
            for it in message.command.container.mounts
        ),
        idle_gpus=message.idle_gpus,
        next_time=tuple(message.next_time),
        error=file(command.error),
        input=file(command.input),
    )


def explanation(message: api.ExplainResponse) -> results.Explanation:
    return results.Explanation(
        record=record(message.record),
        text=message.text,
        resource=message.resource or None,
        blockers=tuple(map(record, message.blockers)),
        last_move=message.last_move or None,
        moved_by=tuple(message.moved_by),
    )


def offer(offer: slot.Offer) -> results.Offer:
    return results.Offer(
        start=_time(offer.start),
        end=_time(offer.end),
        node_count=offer.node_count,
        cpus=offer.cpus,
        gpus=offer.gpus,
        tasks=offer.tasks,
        latest_start=None if offer.latest_start is None else _time(offer.latest_start),
    )


def loss(message: api.Loss) -> results.Loss:
    return results.Loss(record(message.record), message.text, message.what)


def plan(message: api.GetPlanResponse) -> results.Plan:
    return results.Plan(
        now=_time(message.now.seconds),
        bars=tuple(map(_bar, message.bars)),
        omitted=message.omitted,
        end=optional_time(message, "end"),
        complete_until=optional_time(message, "complete_until"),
    )


def _bar(message: api.Bar) -> results.Bar:
    return results.Bar(
        id=message.id,
        name=message.name,
        user=message.user,
        kind=KIND_FROM_PROTO[message.kind],
        firmness=_FIRMNESS[message.firmness],
        start=_time(message.start.seconds),
        end=_time(message.end.seconds),
        parts=tuple(
            results.BarPart(
                tuple(part.nodes), part.cpus, part.memory_mib, part.gpus, part.gpu_fraction or None
            )
            for part in message.parts
        ),
        inside=optional(message, "inside"),
        array_id=optional(message, "array_id"),
        array_index=optional(message, "array_index"),
        lead=_length(message, "lead"),
        trail=_length(message, "trail"),
    )


def node(message: api.Node) -> results.Node:
    return results.Node(
        name=message.name,
        partition=message.partition,
        cpus=message.cpus,
        memory_mib=message.memory_mib,
        gpus=tuple(Gpu(gpu.model, gpu.memory_mib) for gpu in message.gpus),
        features=tuple(message.features),
        switch=message.switch or None,
        agent=message.agent,
        up=message.up,
        reason=message.reason or None,
        drained=message.drained,
        silent=message.silent,
        cpus_used=message.cpus_used,
        memory_used_mib=message.memory_used_mib,
        gpus_used=message.gpus_used,
        gpus_out=dict(sorted(message.gpus_out.items())),
        request_ids=tuple(message.request_ids),
        deployed=message.deployed or None,
        also_in=tuple(message.also_in),
        address=message.address or None,
        resources=dict(sorted(message.resources.items())),
        resources_used=dict(sorted(message.resources_used.items())),
    )


def island(message: api.GetIslandResponse) -> results.Island:
    return results.Island(
        name=message.name,
        version=message.version,
        policy=message.policy,
        kill_grace=_length(message, "kill_grace"),
        overhead=_length(message, "overhead"),
        licences=dict(sorted(message.licences.items())),
        deployments=tuple(message.deployments),
        partitions=tuple(map(_partition, message.partitions)),
        now=message.now.ToDatetime(UTC),
        until=optional_time(message, "until"),
    )


def _partition(message: api.Partition) -> results.Partition:
    return results.Partition(
        name=message.name,
        sharing=message.sharing,
        topology=message.topology,
        default_time=_length(message, "default_time"),
        max_time=_length(message, "max_time"),
        priority=message.priority,
    )


def _length(message: Message, field: str) -> timedelta:
    is_set = message.HasField(field)
    return timedelta(0, getattr(message, field).seconds) if is_set else _NO_TIME


def _time(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def optional(message: Message, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def optional_time(message: Message, field: str) -> datetime | None:
    return _time(getattr(message, field).seconds) if message.HasField(field) else None


def _path(path: bytes) -> Path | None:
    return Path(os.fsdecode(path)) if path else None
