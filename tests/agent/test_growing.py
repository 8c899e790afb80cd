"""A running job gets further nodes."""

from ccs.rpc.internal import work_pb2 as work
from tests.agent.rig import until


def test_a_job_grows_onto_a_node_only_once_an_evicted_job_has_left_it(new_rig):
    rig = new_rig(local=2).start_agents()
    seats = [work.Seat(node=node, tasks=1, cores=[0]) for node in ("n1", "n2")]
    growing = rig.start("echo $$; sleep 600", seats=seats[:1])
    evicted = rig.start("trap '' TERM; echo $$; sleep 600", seats=seats[1:])
    rig.pids(growing, 1), rig.pids(evicted, 1)
    growing.seats.append(seats[1])
    rig.apply(starts=[growing], stops=[evicted.attempt])
    rig.finish(rig.start("true", seats=[work.Seat(node="n2", tasks=1, cores=[1])]))
    part = rig.home.spool / "n2" / "attempts" / f"{growing.attempt.id}.1"
    assert not part.exists()
    rig.apply(signals=[work.Signal(attempt=evicted.attempt, number=9)])
    until(part.exists)
