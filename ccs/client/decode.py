"""The API's messages as the SDK's results."""

import os
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from google.protobuf.message import Message

from ccs.client import results
from ccs.model import slot
from ccs.model.machine import Gpu
from ccs.rpc.convert import KIND_FROM_PROTO, STATE_FROM_PROTO
from ccs.rpc.v1 import island_pb2 as api
from ccs.rpc.v1 import request_pb2 as pb

_FIRMNESS = {api.Firmness.Value(f"FIRMNESS_{each.name}"): each for each in results.Firmness}


def record(message: pb.Record) -> results.Record:
    return results.Record(**_record_fields(message))


def receipt(message: api.SubmitResponse) -> results.Receipt:
    return results.Receipt(
        **_record_fields(message.record),
        repeated=message.repeated,
        partition_gpus=message.partition_gpus,
    )


def _record_fields(message: pb.Record) -> dict[str, Any]:
    terms = message.terms
    return {
        "id": message.id,
        "kind": KIND_FROM_PROTO[terms.kind],
        "name": terms.name,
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
        "nodes": tuple(message.nodes),
        "attempt": message.attempt,
        "exit_code": _optional(message, "exit_code"),
        "partition": terms.demand.partition,
        "time_limit": timedelta(seconds=message.duration.seconds),
        "at": _optional_time(terms, "at"),
        "not_before": _optional_time(terms, "not_before"),
        "after": tuple(terms.after),
        "after_any": tuple(terms.after_any),
        "inside": _optional(terms, "inside"),
        "array_id": _optional(message, "array_id"),
        "array_index": _optional(message, "array_index"),
        "elements": {STATE_FROM_PROTO[each.state]: each.count for each in message.elements},
        "emulated": message.emulated,
    }


def event(message: pb.Event) -> results.Event:
    return results.Event(
        sequence=message.sequence,
        request_id=message.request_id,
        array_id=_optional(message, "array_id"),
        time=_time(message.time.seconds),
        what=message.what,
        state=STATE_FROM_PROTO[message.state],
        text=message.text,
    )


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
        _time(offer.start), _time(offer.end), offer.node_count, offer.cpus, offer.gpus, offer.tasks
    )


def plan(message: api.GetPlanResponse) -> results.Plan:
    return results.Plan(
        now=_time(message.now.seconds),
        bars=tuple(map(_bar, message.bars)),
        omitted=message.omitted,
        end=_optional_time(message, "end"),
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
        cpus_used=message.cpus_used,
        memory_used_mib=message.memory_used_mib,
        gpus_used=message.gpus_used,
        request_ids=tuple(message.request_ids),
    )


def _time(seconds: int) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def _optional(message: Message, field: str) -> Any:
    return getattr(message, field) if message.HasField(field) else None


def _optional_time(message: Message, field: str) -> datetime | None:
    return _time(getattr(message, field).seconds) if message.HasField(field) else None


def _path(path: bytes) -> Path | None:
    return Path(os.fsdecode(path)) if path else None
