"""Chooses a request's nodes among those that have room at one start."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ccs.model.time import FOREVER, Instant
from ccs.planner.fit import Fit, Vector

_FEW = 16


class Room:
    """`nodes` nodes of one pool that can take `each` tasks each. A choice gives them `tasks`."""

    fit: Fit
    rank: int
    nodes: int
    each: int
    tasks: int


def room_of(fit: Fit, rank: int, nodes: int, each: int, tasks: int) -> Room:
    room = Room.__new__(Room)  # Unlike a call of the class, this compiles to plain C.
    room.fit, room.rank, room.nodes, room.each, room.tasks = fit, rank, nodes, each, tasks
    return room


class Cap(NamedTuple):
    """What a site's limit leaves for a slot that starts before `until`."""

    free: int
    cost: Callable[[Fit], int]
    """What one node of a pool counts."""
    until: Instant
    in_use: set[str] | None = None
    """For a limit on nodes: the shared nodes that count already."""


def shortlist(rooms: list[Room], caps: Sequence[Cap]) -> list[Room]:
    """Of the rooms that count against every cap few can be had, so keep only the largest."""
    kept, counted, costs = [], {}, [cap.cost for cap in caps]
    for room in rooms:
        for cost in costs:
            if not cost(room.fit):
                kept.append(room)
                break
        else:
            counted[room.rank - (room.each << 20)] = room
    most = max(min([cap.free for cap in caps]), _FEW)
    return kept + [counted[key] for key in sorted(counted)[:most]]


def shortfall(rooms: list[Room], vector: Vector, caps: Sequence[Cap]) -> int:
    """Return how many tasks any choice would lack at least. This is much quicker than a choice."""
    return max([_shortfall_under(cap, rooms, vector) for cap in (None, *caps)])


def _shortfall_under(cap: Cap | None, rooms: list[Room], vector: Vector) -> int:
    most = cap.free if cap else vector.nodes or FOREVER
    nodes, tasks, counted = vector.nodes, vector.tasks, []
    for room in rooms:
        nodes -= room.nodes
        if most == FOREVER or (cap and not cap.cost(room.fit)):
            tasks -= room.nodes * room.each
        else:
            counted.append(-(room.each << 20) - room.nodes)
    counted.sort()
    for key in counted:  # Only so many nodes can be had, so the largest count.
        taken = min(-key & ((1 << 20) - 1), most)
        most, tasks = most - taken, tasks - taken * (-key >> 20)
    return max(nodes, tasks)


def choose(rooms: list[Room], vector: Vector, wanted: int, caps: Sequence[Cap]) -> list[Room]:
    """Choose few nodes with the fewest GPUs, or any that suffice. Return none if none do.

    `wanted` tasks on each node would suffice, so more room than that is at first no better. The
    choice is greedy, so under a cap on CPUs it can miss a mix of whole nodes that would do.
    """
    for attempt in range(4 if caps else 3):
        keyed = []
        for room in rooms:
            key = (room.fit.node_gpus << 20 if attempt == 0 else 0) - room.each
            key += max(room.each - wanted, 0) if attempt < 2 else 0
            keyed.append(((key << 20) + room.rank, room))
        keyed.sort()
        ordered = [room for _, room in keyed]
        if caps:
            ordered = _within(ordered, caps, cheapest_first=attempt == 3)
        if chosen := (_spread(ordered, vector) if vector.nodes else _fill(ordered, vector.tasks)):
            return chosen
    return []


def _within(rooms: list[Room], caps: Sequence[Cap], cheapest_first: bool) -> list[Room]:
    """Keep the first nodes that the caps allow together."""
    if cheapest_first:
        rooms = sorted(rooms, key=lambda room: sum([cap.cost(room.fit) for cap in caps]))
    free, costs, kept = [cap.free for cap in caps], [cap.cost for cap in caps], []
    for room in rooms:
        nodes = room.nodes
        for index, cost in enumerate(costs):
            if nodes and free[index] < nodes * cost(room.fit):
                nodes = free[index] // cost(room.fit)
        if nodes:
            for index, cost in enumerate(costs):
                free[index] -= nodes * cost(room.fit)
            kept.append(room_of(room.fit, room.rank, nodes, room.each, 0))
    return kept


def _fill(rooms: list[Room], tasks: int) -> list[Room]:
    """Fill the nodes one after another."""
    chosen = []
    for room in rooms:
        taken = min(tasks, room.nodes * room.each)
        chosen.append(room_of(room.fit, room.rank, -(-taken // room.each), room.each, taken))
        tasks -= taken
        if not tasks:
            return chosen
    return []


def _spread(rooms: list[Room], vector: Vector) -> list[Room]:
    """Take the first nodes, and load them as evenly as their room allows, the smallest first."""
    chosen, keyed, nodes, tasks = [], [], vector.nodes, vector.tasks
    for room in rooms:
        if not nodes:
            break
        room = room_of(room.fit, room.rank, min(nodes, room.nodes), room.each, 0)
        chosen.append(room)
        keyed.append(((room.each << 20) - len(chosen), room))
        nodes -= room.nodes
    if nodes:
        return []
    keyed.sort()
    nodes = vector.nodes
    for _, room in keyed:
        room.tasks = min(room.nodes * room.each, tasks * room.nodes // nodes)
        tasks -= room.tasks
        nodes -= room.nodes
    return [] if tasks else chosen
