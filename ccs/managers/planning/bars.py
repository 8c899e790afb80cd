"""The plan as bars on nodes, for clients to draw."""

from ccs.mapper import sketch
from ccs.model.errors import InvalidInput
from ccs.model.notation import listing
from ccs.model.request import Request
from ccs.model.schedule import Booking
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant
from ccs.planner.plan import Plan
from ccs.rpc.convert import KIND_TO_PROTO, seconds_in, timestamp
from ccs.rpc.v1 import island_pb2 as pb

_MOST_BARS = 2_000
_MOST_NAMES = 200_000  # Keeps the answer within gRPC's usual 4 MiB.


def plan_as_bars(plan: Plan, now: Instant, asked: pb.GetPlanRequest) -> pb.GetPlanResponse:
    if asked.partition and asked.partition not in plan.partitions:
        raise InvalidInput(
            f"The island has no partition {asked.partition!r}. "
            f"It has {listing(plan.partitions, 20)}."
        )
    windows = {
        request: window
        for request in plan.requests.values()
        if (window := request.window) and asked.partition in ("", request.terms.demand.partition)
    }
    until = seconds_in(asked, "until") or FOREVER
    bookings: list[Booking] = []
    names = 0
    for request in sorted(windows, key=lambda request: (windows[request][0], request.id)):
        names += request.size.nodes
        if windows[request][0] >= until or len(bookings) == _MOST_BARS or names > _MOST_NAMES:
            break
        slot = plan.booked[request.id].slot
        bookings.append(
            Booking.of(request, slot, request.state is State.RUNNING, request.placement)
        )
    nodes = sketch(plan.island, bookings, plan.down)
    bars = [_bar(plan.requests[b.id], b, nodes[b.id]) for b in bookings if b.id in nodes]
    return pb.GetPlanResponse(
        now=timestamp(now),
        bars=bars,
        omitted=len(windows) - len(bars),
        end=timestamp(max((end for _, end in windows.values()), default=None)),
    )


def _bar(request: Request, booking: Booking, nodes: list[tuple[str, ...]]) -> pb.Bar:
    start, end = request.window or (None, None)
    return pb.Bar(
        id=request.id,
        name=request.terms.name,
        user=request.user,
        kind=KIND_TO_PROTO[request.terms.kind],
        firmness=_firmness(request),
        start=timestamp(start),
        end=timestamp(end),
        parts=[
            pb.BarPart(nodes=names, cpus=s.cpus, memory_mib=s.memory_mib, gpus=len(s.gpus))
            for s, names in zip(booking.slot.shares, nodes, strict=True)
        ],
        inside=request.terms.inside,
        array_id=request.array_id,
        array_index=request.array_index,
    )


def _firmness(request: Request) -> pb.Firmness.ValueType:
    if request.state is State.RUNNING:
        return pb.FIRMNESS_RUNNING
    if request.promise is None:
        return pb.FIRMNESS_ORDINARY
    return pb.FIRMNESS_GUARANTEED if request.terms.at is None else pb.FIRMNESS_FIXED
