"""The model's values to and from the public API's messages."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from ccs.model.errors import InvalidInput
from ccs.model.slot import Offer
from ccs.model.states import State
from ccs.model.terms import TERMS, Array, Dimension, Kind, Prefer, Range, ResourceRequest, Terms
from ccs.model.time import Instant, Seconds
from ccs.rpc.v1 import request_pb2 as pb
from ccs.rpc.v1.island_pb2 import AlterRequest

STATE_TO_PROTO = {state: pb.State.Value(f"STATE_{state.name}") for state in State}
STATE_FROM_PROTO = {number: state for state, number in STATE_TO_PROTO.items()}
KIND_TO_PROTO = {Kind.JOB: pb.KIND_JOB, Kind.RESERVATION: pb.KIND_RESERVATION}
KIND_FROM_PROTO = {pb.KIND_UNSPECIFIED: Kind.JOB} | {v: k for k, v in KIND_TO_PROTO.items()}
_SMALL_BYTES = 1_000
_MAPS = [name for name, it in TERMS.items() if it.syntax in ("counts", "labels")]
_CHOICES: dict[str, dict[Any, Any]] = {
    "kind": KIND_FROM_PROTO,
    "dimension": {dimension.value: dimension for dimension in Dimension},
    "prefer": {prefer.value: prefer for prefer in Prefer},
}


def timestamp(instant: Instant | None) -> Timestamp | None:
    return None if instant is None else Timestamp(seconds=instant)


def duration(seconds: Seconds | None) -> Duration | None:
    return None if seconds is None else Duration(seconds=seconds)


def seconds_in(message: Message, field: str) -> int | None:
    """Return a Timestamp or Duration field as a number, or None if it is absent."""
    return int(getattr(message, field).seconds) if message.HasField(field) else None


def terms_to_proto(terms: Terms) -> pb.Terms:
    """Convert by field name, so that a new term needs no code here."""
    return pb.Terms(**_fields_to_proto(terms, pb.Terms.DESCRIPTOR))


def terms_from_proto(terms: pb.Terms) -> Terms:
    """Convert and check terms. Small ones are cached, since a burst of submits repeats them."""
    if len(serialised := terms.SerializeToString()) < _SMALL_BYTES:
        return _known_terms(serialised)
    return Terms(**_fields_from_proto(terms))


@lru_cache(maxsize=4096)
def _known_terms(serialised: bytes) -> Terms:
    return Terms(**_fields_from_proto(pb.Terms.FromString(serialised)))


def altered_terms(terms: Terms, alter: AlterRequest) -> Terms:
    message = terms_to_proto(terms)
    for path in alter.update_mask.paths:
        parent, _, name = path.rpartition(".")
        source: Message = alter.terms.demand if parent else alter.terms
        target: Message = message.demand if parent else message
        target.ClearField(name)
        target.MergeFrom(
            type(source)(**{f.name: v for f, v in source.ListFields() if f.name == name})
        )
    return terms_from_proto(message)


def _fields_to_proto(value: Terms | ResourceRequest | Range, message: Descriptor) -> dict[str, Any]:
    converted: dict[str, Any] = {}
    fields, items_of = _layout(message)
    for field, item in zip(fields, items_of(value), strict=True):
        if item is None or not (item or field.has_presence):
            continue
        if field.name == "kind":
            item = KIND_TO_PROTO[item]
        elif field.name in _MAPS:
            item = dict(item)
        elif isinstance(item, frozenset):
            item = sorted(item)
        elif field.message_type:
            is_time = isinstance(item, int)
            item = {"seconds": item} if is_time else _fields_to_proto(item, field.message_type)
        converted[field.name] = item
    return converted


@cache
def _layout(message: Descriptor) -> tuple[list[FieldDescriptor], Callable[[Any], Sequence[Any]]]:
    return list(message.fields), attrgetter(*(field.name for field in message.fields))


def _fields_from_proto(message: Message) -> dict[str, Any]:
    converted = {}
    for field, item in message.ListFields():
        if field.name in _CHOICES:
            if item not in _CHOICES[field.name]:
                raise InvalidInput(f"This island knows no {field.name} {str(item)[:80]!r}.")
            item = _CHOICES[field.name][item]
        elif field.name == "demand":
            item = ResourceRequest(**_fields_from_proto(item))
        elif field.name == "range":
            item.dimension = item.dimension or Dimension.NODES
            item = Range(**_fields_from_proto(item))
        elif field.is_repeated:
            item = frozenset(item.items() if field.name in _MAPS else item)
        elif field.message_type:
            item = item.seconds
        converted[field.name] = item
    return converted


def array_to_proto(array: Array) -> pb.Array:
    return pb.Array(indices=array.indices, at_once=array.at_once)


def array_from_proto(array: pb.Array) -> Array:
    return Array(tuple(array.indices), array.at_once if array.HasField("at_once") else None)


def offer_to_proto(offer: Offer) -> pb.Offer:
    return pb.Offer(
        start=timestamp(offer.start),
        end=timestamp(offer.end),
        node_count=offer.node_count,
        cpus=offer.cpus,
        gpus=offer.gpus,
        tasks=offer.tasks,
        latest_start=timestamp(offer.latest_start),
    )


def offer_from_proto(offer: pb.Offer) -> Offer:
    tasks = offer.tasks if offer.HasField("tasks") else None
    return Offer(
        offer.start.seconds,
        offer.end.seconds,
        offer.node_count,
        offer.cpus,
        offer.gpus,
        tasks,
        seconds_in(offer, "latest_start"),
    )
