"""The short form of a wide job's order."""

from hypothesis import given
from hypothesis import strategies as st

from ccs.agent.node.hardware import Hardware
from ccs.agent.node.job_environment import Place
from ccs.agent.spool import AttemptDirectory
from ccs.managers.machine.agent_link import AgentLink
from ccs.managers.machine.attempts import Attempts
from ccs.rpc.internal import agent_pb2
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.seats import FoldedOrder, unfold

SEATS = st.builds(
    pb.Seat,
    node=st.from_regex(r"[nm]?[0-2]{1,3}(-ib)?", fullmatch=True),
    tasks=st.integers(1, 2),
    cores=st.sampled_from([[0], [5], [2, 3]]),
    gpus=st.sampled_from([[], [0], [1]]),
    address=st.sampled_from(["", "10.0.0.1", "10.0.0.2"]),
)


def seen_from(node, order):
    (own,) = (seat for seat in order.seats if seat.node == node)
    sizes = [(it.node, it.tasks, len(it.cores), len(it.gpus), it.memory_mib) for it in order.seats]
    shares_host = sum(seat.address == own.address for seat in order.seats) > 1
    return own, sizes, shares_host, any(seat.address for seat in order.seats), order.limit


@given(st.lists(SEATS, min_size=1, max_size=12, unique_by=lambda seat: seat.node))
def test_each_agent_learns_from_the_short_form_what_it_would_from_all_seats(seats):
    whole = pb.Start(seats=seats, limit=60)
    folded = FoldedOrder(whole)
    for seat in seats:
        unfold(order := folded.for_agent([seat.node]))
        assert seen_from(seat.node, order) == seen_from(seat.node, whole)


def orders_of_one_job(width, *, reads_runs):
    links = {}
    for number in range(width):
        hello = agent_pb2.Hello(nodes=[f"n{number}"], reads_runs=reads_runs)
        links[f"n{number}"] = link = AgentLink(hello)
        link.address = f"10.0.{number // 250}.{number % 250}"
    seats = [pb.Seat(node=node, tasks=1, cores=range(64)) for node in links]
    start = pb.Start(attempt=pb.Attempt(id=1, number=1), seats=seats)
    Attempts(links, lambda: None).resync(pb.Orders(starts=[start]))
    return [link._outbox[0].orders.starts[0] for link in links.values()]


def test_the_orders_of_a_wide_job_grow_in_step_with_its_nodes():
    usual, wide = (orders_of_one_job(width, reads_runs=True) for width in (100, 1000))
    assert sum(map(pb.Start.ByteSize, wide)) < 11 * sum(map(pb.Start.ByteSize, usual))


def test_an_older_agent_is_sent_all_seats():
    assert all(len(it.seats) == 5 and not it.runs for it in orders_of_one_job(5, reads_runs=False))


def test_tasks_are_told_the_address_of_a_first_node_that_their_order_does_not_have():
    order = orders_of_one_job(5, reads_runs=True)[4]
    unfold(order)
    place = Place(order, order.seats[4], Hardware((), ()), AttemptDirectory("/spool/1.1"), {})
    follow = pb.Follow(ranks=[1], first_node="n2", first_address="10.0.0.2")
    follow.step.tasks.add(node="n4")
    variables = place.of_task(follow, 0, 1, gpus=())
    assert variables[b"MASTER_ADDR"] == b"10.0.0.2"
    assert (variables[b"CCS_NODES"], variables[b"CCS_CPUS"]) == (b"n0,n1,n2,n3,n4", b"320")
