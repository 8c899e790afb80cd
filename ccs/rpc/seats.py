"""The short form of a wide job's order.

Every node of a job needs the names and sizes of all its seats. Sending each agent all seats would
take the square of the job's nodes, so like seats travel as one run with a folded list of names.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from ccs.model.hosts import expand_hosts, fold_in_order
from ccs.rpc.internal import work_pb2 as pb


class FoldedOrder:
    def __init__(self, order: pb.Start) -> None:
        self._seats = {seat.node: seat for seat in order.seats}
        self._by_address = defaultdict[str, list[str]](list)
        for seat in order.seats:
            self._by_address[seat.address].append(seat.node)
        self._remote = [seat.node for seat in order.seats if seat.address][:1]
        self._common = pb.Start()
        self._common.CopyFrom(order)
        self._common.ClearField("seats")
        for _, group in itertools.groupby(order.seats, _size):
            like = list(group)
            self._common.runs.add(nodes=fold_in_order(it.node for it in like), like=like[0])

    def for_agent(self, nodes: list[str]) -> pb.Start:
        """The further seats tell the agent whether a node shares its host, or any is remote."""
        neighbours = self._by_address[self._seats[nodes[0]].address][:2]
        whole = dict.fromkeys([*nodes, *neighbours, *self._remote])
        order = pb.Start(seats=map(self._seats.__getitem__, whole))
        order.MergeFrom(self._common)
        return order


def unfold(order: pb.Start) -> None:
    """Give an order all its seats. One from a run has the right counts, but not its own cores."""
    if order.runs:
        seats = list(_all_seats(order))
        order.ClearField("seats")
        order.ClearField("runs")
        order.seats.extend(seats)


def _all_seats(order: pb.Start) -> Iterable[pb.Seat]:
    whole = {seat.node: seat for seat in order.seats}
    any_is_remote = any(seat.address for seat in order.seats)
    for run in order.runs:
        for node in expand_hosts(run.nodes):
            seat = pb.Seat()
            seat.CopyFrom(whole.get(node, run.like))
            if node not in whole:  # Its name stands in for its address.
                seat.node, seat.address = node, node if any_is_remote else ""
            yield seat


def _size(seat: pb.Seat) -> tuple[int, ...]:
    return seat.tasks, len(seat.cores), len(seat.gpus), seat.memory_mib
