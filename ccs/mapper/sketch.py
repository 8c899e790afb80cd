"""One possible choice of nodes for every slot, to draw the plan by. It binds nobody."""

from collections.abc import Iterable

from ccs.mapper.floor import Floor, Nodes
from ccs.model.machine import Island, Sharing
from ccs.model.schedule import Booking
from ccs.model.slot import Slot, nodes_of


def sketch(
    island: Island, bookings: Iterable[Booking], down: Iterable[str]
) -> dict[int, list[tuple[str, ...]]]:
    """For each booking, the nodes of each of its shares. One that finds none is left out."""
    floors = {
        partition.name: Floor(island, partition)
        for partition in island.partitions
        if partition.sharing is Sharing.WHOLE_NODE and not partition.within
    }
    homes = {partition.name: partition.home for partition in island.partitions}
    up = {name: floor.all & ~floor.bits(down) for name, floor in floors.items()}
    drawn: dict[tuple[int | None, str], list[tuple[Slot, Nodes]]] = {}
    result: dict[int, list[tuple[str, ...]]] = {}
    for booking in sorted(bookings, key=_most_certain_first):
        home = homes[booking.partition]
        slot, floor = booking.slot, floors.get(home)
        if booking.background:
            result[booking.id] = [place.nodes for place in booking.placement]
            continue
        if floor is None:
            result[booking.id] = [(share.pool,) for share in slot.shares]
            continue
        others = drawn.setdefault((booking.inside, home), [])
        free = usable = up[home]
        if booking.inside is not None:
            free = usable = floor.bits(n for nodes in result.get(booking.inside, ()) for n in nodes)
        for other, nodes in others:
            if other.start < slot.end and slot.start < other.end:
                free &= ~nodes
        # An ordinary slot is unverified. If it has a conflict ahead, draw it where it is wanted.
        nodes = (
            floor.bits(nodes_of(booking.placement))
            or floor.pick(booking, free)
            or floor.pick(booking, usable, free)
        )
        if nodes:
            others.append((slot, nodes))
            result[booking.id] = [place.nodes for place in floor.placement(booking, nodes)]
    return result


def _most_certain_first(booking: Booking) -> tuple[bool, bool, bool, int, int]:
    is_inside = booking.inside is not None
    return is_inside, not booking.placement, not booking.on, booking.slot.start, booking.id
