"""The model's values to and from the public API's messages."""

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from ccs.model.errors import InvalidInput
from ccs.model.request import Array, Demand, Kind, Terms
from ccs.model.slot import Offer
from ccs.model.states import State
from ccs.model.time import Instant, Seconds
from ccs.rpc.v1 import request_pb2 as pb

STATE_TO_PROTO = {state: pb.State.Value(f"STATE_{state.name}") for state in State}
STATE_FROM_PROTO = {number: state for state, number in STATE_TO_PROTO.items()}
KIND_TO_PROTO = {Kind.JOB: pb.KIND_JOB, Kind.RESERVATION: pb.KIND_RESERVATION}
KIND_FROM_PROTO = {pb.KIND_UNSPECIFIED: Kind.JOB} | {v: k for k, v in KIND_TO_PROTO.items()}

_OPTIONAL_DEMAND = (
    "nodes",
    "tasks",
    "cpus_per_task",
    "memory_mib",
    "gpus",
    "gpus_per_node",
    "gpu_model",
    "gpu_memory_mib",
    "partition",
)


def timestamp(instant: Instant | None) -> Timestamp | None:
    return None if instant is None else Timestamp(seconds=instant)


def duration(seconds: Seconds | None) -> Duration | None:
    return None if seconds is None else Duration(seconds=seconds)


def seconds_in(message: Message, field: str) -> int | None:
    """A Timestamp or Duration field as a number, or None if it is absent."""
    return int(getattr(message, field).seconds) if message.HasField(field) else None


def terms_to_proto(terms: Terms) -> pb.Terms:
    demand = terms.demand
    return pb.Terms(
        kind=KIND_TO_PROTO[terms.kind],
        name=terms.name,
        demand=pb.Demand(
            exclusive=demand.exclusive,
            features=sorted(demand.features),
            on=sorted(demand.on),
            exclude=sorted(demand.exclude),
            **{field: getattr(demand, field) for field in _OPTIONAL_DEMAND},
        ),
        duration=duration(terms.duration),
        at=timestamp(terms.at),
        guarantee=terms.guarantee,
        not_before=timestamp(terms.not_before),
        after=sorted(terms.after),
        after_any=sorted(terms.after_any),
        inside=terms.inside,
        requeue=terms.requeue,
    )


def terms_from_proto(terms: pb.Terms) -> Terms:
    demand = terms.demand
    if terms.kind not in KIND_FROM_PROTO:
        raise InvalidInput(f"This island knows no kind of request numbered {terms.kind}.")
    return Terms(
        kind=KIND_FROM_PROTO[terms.kind],
        name=terms.name,
        demand=Demand(
            exclusive=demand.exclusive,
            features=frozenset(demand.features),
            on=frozenset(demand.on),
            exclude=frozenset(demand.exclude),
            **{
                field.name: value
                for field, value in demand.ListFields()
                if field.name in _OPTIONAL_DEMAND
            },
        ),
        duration=seconds_in(terms, "duration"),
        at=seconds_in(terms, "at"),
        guarantee=terms.guarantee,
        not_before=seconds_in(terms, "not_before"),
        after=frozenset(terms.after),
        after_any=frozenset(terms.after_any),
        inside=terms.inside if terms.HasField("inside") else None,
        requeue=terms.requeue,
    )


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
    )


def offer_from_proto(offer: pb.Offer) -> Offer:
    tasks = offer.tasks if offer.HasField("tasks") else None
    return Offer(
        offer.start.seconds, offer.end.seconds, offer.node_count, offer.cpus, offer.gpus, tasks
    )
