"""The API's messages as the SDK's results."""

import functools
import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from ccs.client import results
from ccs.model import slot
from ccs.model.errors import CcsError, Denied, Refused
from ccs.model.gpu import Gpu
from ccs.model.terms import Kind
from ccs.rpc.convert import KIND_FROM_PROTO, STATE_FROM_PROTO
from ccs.rpc.errors import error_from_proto
from ccs.rpc.v1 import island_pb2 as api
from ccs.rpc.v1 import request_pb2 as pb

_FIRMNESS = {api.Firmness.Value(f"FIRMNESS_{each.name}"): each for each in results.Firmness}
# Fields of the terms that a record has under the same names.
_PLAIN = (
    *("name", "priority", "restartable", "background", "spare_nodes", "lend", "maintenance"),
    *("if_caught", "requeue"),
)
_OPTIONAL = ("inside", "account", "deploy", "efficiency", "prefer", "warning_signal", "mail")
_OF_TASKS = ("tasks", "tasks_per_node", "cpus_per_task")
_LENGTHS = ("work", "extend", "warning", "min_slice", "spare_time", "release_idle")
_NO_TIME = timedelta()


def record(message: pb.Record) -> results.Record:
    return results.Record(**_record_fields(message))


def receipt(message: api.SubmitResponse) -> results.Receipt:
    return results.Receipt(
        **_record_fields(message.record),
        repeated=message.repeated,
        partition_gpus=message.partition_gpus,
        advice=message.advice or None,
    )


def _record_fields(message: pb.Record) -> dict[str, Any]:
    agreement, expected = _optional(message, "agreement"), _optional(message, "expected")
    cpu_time_ms = _optional(message, "cpu_time_ms")
    # A slice of a repeated field is a list. Iterating the field itself ends in a slow IndexError.
    asked = _asked(message.terms.SerializeToString())
    return asked | {
        "id": message.id,
        "user": message.user,
        "state": STATE_FROM_PROTO[message.state],
        "reason": message.reason or None,
        "submitted": _time(message.submitted.seconds),
        "start": _optional_time(message, "start"),
        "end": _optional_time(message, "end"),
        "promised_start": _optional_time(message, "promised_start"),
        "node_count": message.node_count,
        "cpus": message.cpus,
        "memory_mib": message.memory_mib,
        "gpus": message.gpus,
        "nodes": tuple(message.nodes[:]),
        "attempt": message.attempt,
        "exit_code": _optional(message, "exit_code"),
        "time_limit": _length(message, "time_limit"),
        "array_id": _optional(message, "array_id"),
        "array_index": _optional(message, "array_index"),
        "elements": {STATE_FROM_PROTO[each.state]: each.count for each in message.elements[:]},
        "emulated": message.emulated,
        "lapses": _optional_time(message, "lapses"),
        "extended": message.extended,
        "used": _length(message, "used"),
        "agreement": agreement and results.Agreement(agreement.met, agreement.cause or None),
        "cpu_seconds": message.cpu_seconds,
        "gpu_seconds": message.gpu_seconds,
        "cpu_time": None if cpu_time_ms is None else timedelta(milliseconds=cpu_time_ms),
        "peak_memory_mib": _optional(message, "peak_memory_mib"),
        "failure": message.failure or None,
        "expected_start": expected and _time(expected.start.seconds),
        "expected_end": expected and _time(expected.end.seconds),
        "expected_range": expected
        and (_time(expected.earliest.seconds), _time(expected.latest.seconds)),
        "licences": asked["licences"].copy(),
        "labels": asked["labels"].copy(),
    }


@functools.lru_cache(maxsize=4096)
def _asked(serialised: bytes) -> dict[str, Any]:
    """Most of a long listing has the same few terms, so each is read only once."""
    terms = pb.Terms.FromString(serialised)
    kind = KIND_FROM_PROTO[terms.kind]
    shortest, longest = _length(terms, "duration"), _length(terms, "longest")
    lengths = {name: _length(terms, name) or None for name in _LENGTHS}
    return lengths | {
        **{name: getattr(terms, name) for name in _PLAIN},
        **{name: _optional(terms, name) for name in _OPTIONAL},
        **{name: _optional_time(terms, name) for name in ("at", "not_before", "deadline")},
        **{
            name: tuple(getattr(terms, name))
            for name in ("after", "after_any", "users", "accounts", "notify")
        },
        **{name: _optional(terms.demand, name) for name in _OF_TASKS},
        **{name: tuple(getattr(terms.demand, name)) for name in ("features", "on", "exclude")},
        "kind": kind,
        "licences": dict(terms.demand.licences),
        "labels": dict(terms.labels),
        "exclusive": terms.demand.exclusive,
        "partition": terms.demand.partition,
        "range": _range(terms) if terms.HasField("range") else None,
        "time_range": (shortest, longest) if longest else None,
        "total_time": shortest if terms.restartable else None,
        "open_ended": kind is Kind.JOB and not (shortest or lengths["work"] or lengths["extend"]),
        "extensions": terms.extensions or int(terms.HasField("extend")),
    }


def _range(terms: pb.Terms) -> results.Range:
    span = terms.range
    return results.Range(
        of=span.dimension.removesuffix("_per_task"),
        least=getattr(terms.demand, span.dimension),
        most=_optional(span, "most"),
        step=span.step or 1,
        powers_of_two=span.powers_of_two,
    )


def event(message: pb.Event) -> results.Event:
    return results.Event(
        sequence=message.sequence,
        request_id=message.request_id,
        array_id=_optional(message, "array_id"),
        time=_time(message.time.seconds),
        what=message.what,
        state=STATE_FROM_PROTO[message.state],
        text=message.text,
        cause=message.cause or None,
    )


def error(error: CcsError) -> CcsError:
    """With the SDK's own kinds of refusal."""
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
    return results.Story(
        record=record(message.record),
        history=tuple(map(event, message.history)),
        arguments=tuple(map(os.fsdecode, message.command.arguments)),
        directory=_path(message.command.directory),
        output=_path(message.output_path),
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
    return results.Loss(record(message.record), message.text)


def plan(message: api.GetPlanResponse) -> results.Plan:
    return results.Plan(
        now=_time(message.now.seconds),
        bars=tuple(map(_bar, message.bars)),
        omitted=message.omitted,
        end=_optional_time(message, "end"),
        complete_until=_optional_time(message, "complete_until"),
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
            results.BarPart(tuple(part.nodes), part.cpus, part.memory_mib, part.gpus)
            for part in message.parts
        ),
        inside=_optional(message, "inside"),
        array_id=_optional(message, "array_id"),
        array_index=_optional(message, "array_index"),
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
        request_ids=tuple(message.request_ids),
        deployed=message.deployed or None,
        also_in=tuple(message.also_in),
        address=message.address or None,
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
        until=_optional_time(message, "until"),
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


def _optional(message: Message, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def _optional_time(message: Message, field: str) -> datetime | None:
    return _time(getattr(message, field).seconds) if message.HasField(field) else None


def _path(path: bytes) -> Path | None:
    return Path(os.fsdecode(path)) if path else None
