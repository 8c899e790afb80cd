"""Schedules and verdicts to and from the messages between planning and machine manager."""

from collections.abc import Iterable

from ccs.model.gpu import Gpu, GpuPart
from ccs.model.schedule import Booking, Conflict, Schedule, Verdict
from ccs.model.slot import Place, Placement, Share, Slot
from ccs.rpc.internal import machine_pb2 as pb
from ccs.rpc.v1 import island_pb2


def schedule_to_proto(schedule: Schedule) -> pb.Schedule:
    return pb.Schedule(
        released=schedule.released,
        bookings=map(_booking_to_proto, schedule.bookings),
        down_has_changed=schedule.down is not None,
        down=schedule.down,
        gpus_out=[pb.GpuOut(node=node, index=index) for node, index in schedule.gpus_out],
        silent=schedule.silent,
    )


def schedule_from_proto(schedule: pb.Schedule) -> Schedule:
    return Schedule(
        list(schedule.released),
        [_booking_from_proto(booking) for booking in schedule.bookings],
        frozenset(schedule.down) if schedule.down_has_changed else None,
        frozenset((it.node, it.index) for it in schedule.gpus_out),
        frozenset(schedule.silent),
    )


def verdict_to_proto(verdict: Verdict) -> pb.Verdict:
    return pb.Verdict(
        placements=(
            pb.Placement(id=id, places=_places_to_proto(placement))
            for id, placement in verdict.placements.items()
        ),
        conflicts=(pb.Conflict(**conflict._asdict()) for conflict in verdict.conflicts),
    )


def verdict_from_proto(verdict: pb.Verdict) -> Verdict:
    return Verdict(
        {placement.id: _places_from_proto(placement.places) for placement in verdict.placements},
        [
            Conflict(c.id, c.alternative, c.reason, tuple(c.blockers), c.displaced)
            for c in verdict.conflicts
        ],
    )


def _booking_to_proto(booking: Booking) -> pb.Booking:
    return pb.Booking(
        id=booking.id,
        partition=booking.partition,
        start=booking.slot.start,
        end=booking.slot.end,
        shares=[
            pb.Share(
                pool=share.pool,
                nodes=share.nodes,
                tasks=share.tasks,
                cpus=share.cpus,
                memory_mib=share.memory_mib,
                gpus=[island_pb2.Gpu(**gpu._asdict()) for gpu in share.gpus],
                gpu_part=share.gpu_part and pb.GpuPart(**share.gpu_part._asdict()),
            )
            for share in booking.slot.shares
        ],
        running=booking.running,
        inside=booking.inside or 0,
        on=booking.on,
        exclude=booking.exclude,
        places=_places_to_proto(booking.placement),
        preemptible=booking.preemptible,
        prefer=booking.prefer,
    )


def _booking_from_proto(booking: pb.Booking) -> Booking:
    return Booking(
        booking.id,
        booking.partition,
        Slot(booking.start, booking.end, tuple(map(_share_from_proto, booking.shares))),
        booking.running,
        booking.inside or None,
        frozenset(booking.on),
        frozenset(booking.exclude),
        _places_from_proto(booking.places),
        booking.preemptible,
        frozenset(booking.prefer),
    )


def _share_from_proto(share: pb.Share) -> Share:
    gpus = tuple(Gpu(gpu.model, gpu.memory_mib) for gpu in share.gpus)
    it, amounts = share.gpu_part, (share.nodes, share.tasks, share.cpus, share.memory_mib)
    part = GpuPart(it.group, it.thousandths, it.memory_mib) if it.thousandths else None
    return Share(share.pool, *amounts, gpus, gpu_part=part)


def _places_to_proto(placement: Placement) -> list[pb.Place]:
    return [pb.Place(nodes=nodes, cores=cores, gpus=gpus) for nodes, cores, gpus in placement]


def _places_from_proto(places: Iterable[pb.Place]) -> Placement:
    return tuple(Place(tuple(p.nodes), tuple(p.cores), tuple(p.gpus)) for p in places)
