"""Converts the plan to bars on nodes, for clients to draw."""

from ccs.mapper import sketch
from ccs.model.errors import InvalidInput
from ccs.model.notation import listing
from ccs.model.request import Request
from ccs.model.schedule import Booking
from ccs.model.states import State
from ccs.model.time import FOREVER, Instant
from ccs.planner.plan import Plan
from ccs.rpc.convert import KIND_TO_PROTO, duration, seconds_in, timestamp
from ccs.rpc.v1 import island_pb2 as pb

_USUAL_BARS, _MOST_BARS = 2_000, 20_000
_NAMES_PER_BAR = 100  # This keeps the default answer within gRPC's default 4 MiB.


def plan_as_bars(plan: Plan, now: Instant, asked: pb.GetPlanRequest) -> pb.GetPlanResponse:
    if asked.partition and asked.partition not in plan.partitions:
        raise InvalidInput(
            f"The island has no partition {asked.partition!r}. "
            f"It has {listing(plan.partitions, 20)}."
        )
    if asked.most_bars < 0:
        raise InvalidInput("most_bars cannot be negative.")
    most_bars = min(asked.most_bars or _USUAL_BARS, _MOST_BARS)
    most_names = max(most_bars, _USUAL_BARS) * _NAMES_PER_BAR
    # Where partitions overlap, one partition's requests may take the other's nodes.
    shown = {
        name
        for name, partition in plan.partitions.items()
        if not asked.partition or partition.home == plan.partitions[asked.partition].home
    }
    drawable = [
        (slot, request)
        for request in plan.requests.values()
        if (slot := request.slot) and request.terms.demand.partition in shown
    ]
    drawable.sort(key=lambda pair: (pair[0].start, pair[1].id))
    until = seconds_in(asked, "until") or FOREVER
    bookings: list[Booking] = []
    names, complete_until = 0, None
    for slot, request in drawable:
        names += request.size.nodes
        if slot.start >= until:
            break
        if len(bookings) == most_bars or names > most_names:
            complete_until = slot.start
            break
        is_running = request.state is State.RUNNING
        bookings.append(Booking.of(request, slot, is_running, request.placement))
    nodes = sketch(plan.island, bookings, plan.down)
    bars = [_bar(plan.requests[b.id], b, nodes[b.id]) for b in bookings if b.id in nodes]
    ends = (window[1] for _, request in drawable if (window := request.window))
    return pb.GetPlanResponse(
        now=timestamp(now),
        bars=sorted(bars, key=lambda bar: bar.start.seconds),
        omitted=len(drawable) - len(bars),
        end=timestamp(max(ends, default=None)),
        complete_until=timestamp(complete_until),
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
            pb.BarPart(
                nodes=names,
                cpus=s.cpus,
                memory_mib=s.memory_mib,
                gpus=len(s.gpus),
                gpu_fraction=request.terms.demand.gpu_fraction,
            )
            for s, names in zip(booking.slot.shares, nodes, strict=True)
        ],
        inside=request.terms.inside,
        array_id=request.array_id,
        array_index=request.array_index,
        lead=duration(request.lead or None),
        trail=duration(request.trail or None),
    )


def _firmness(request: Request) -> pb.Firmness.ValueType:
    if request.preemptible:
        return pb.FIRMNESS_BACKGROUND
    if request.terms.maintenance:
        return pb.FIRMNESS_MAINTENANCE
    if request.shown_state is State.TENTATIVE:
        return pb.FIRMNESS_TENTATIVE
    if request.shown_state is State.RUNNING:
        return pb.FIRMNESS_RUNNING
    if not request.is_firm:
        return pb.FIRMNESS_ORDINARY
    return pb.FIRMNESS_GUARANTEED if request.terms.at is None else pb.FIRMNESS_FIXED
