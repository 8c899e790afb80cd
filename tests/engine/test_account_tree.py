"""The planner under a tree of accounts: limits at each level, and fair share."""

from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.engine.events import Cancel, Resize
from ccs.model.account_tree import AccountNode
from ccs.model.errors import Denied, Refused
from ccs.model.history import EventKind
from ccs.model.machine import Gpu, Limit, Node, Partition, Sharing
from ccs.model.states import State
from ccs.model.terms import Dimension, Range
from ccs.planner.fair_tree import Party
from tests.engine.rig import Rig, island_of, whole_nodes

TREE = {
    "science": AccountNode(),
    "physics": AccountNode("science"),
    "biology": AccountNode("science"),
    "arts": AccountNode(),
}
FAIR = {"policy": "fairshare", "guaranteed_per_user": 0}


def broken(rig):
    return [note.text for note in rig.notes if note.what is EventKind.PROMISE_BROKEN]


def test_a_limit_counts_all_work_below_its_account():
    rig = Rig(whole_nodes().with_accounts(TREE, [Limit(account="science", max_nodes=2)]))
    accounts = "physics", "biology", "science", "arts"
    jobs = [rig.submit(account=name, nodes=1, time=10) for name in accounts]
    assert [job.start for job in jobs] == [0, 0, 10, 0]
    assert "account science has the limit max_nodes = 2" in rig.why(jobs[2]).text
    with pytest.raises(Refused, match="account science has the limit max_nodes = 2"):
        rig.submit(account="physics", nodes=3, time=10)


def test_a_limit_for_each_account_counts_only_that_accounts_own_work():
    rig = Rig(whole_nodes().with_accounts(TREE, [Limit(account="*", max_nodes=1)]))
    accounts = "physics", "biology", "science", "physics"
    assert [rig.submit(account=it, nodes=1, time=10).start for it in accounts] == [0, 0, 0, 10]


def test_a_partition_and_a_reservation_admit_the_accounts_below_theirs():
    closed = Partition("main", accounts=frozenset({"science", "arts"}))
    rig = Rig(island_of([Node("n1", "main", 4, 4096)], closed).with_accounts(TREE))
    room = rig.reserve(account="physics", accounts={"science"}, tasks=2, time=100)
    assert rig.submit("u2", account="biology", inside=room.id, time=10).state is State.RUNNING
    for options in {"account": "other"}, {"account": "arts", "inside": room.id}:
        with pytest.raises(Denied):
            rig.submit("u2", time=10, **options)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.sampled_from(Sharing),
    st.lists(
        st.tuples(st.sampled_from([*TREE]), st.integers(1, 3), st.integers(5, 30)), max_size=9
    ),
    st.sampled_from([{"max_nodes": 1}, {"max_nodes": 3}, {"max_cpus": 2}, {"max_cpus": 5}]),
    st.booleans(),
)
def test_no_change_of_the_tree_breaks_a_promise(sharing, jobs, most, cancels):
    island = island_of(whole_nodes().nodes, Partition("main", sharing))
    rig, limits = Rig(island.with_accounts(TREE)), [Limit(account="science", **most)]
    promised = [rig.submit(account=name, nodes=nodes, time=time) for name, nodes, time in jobs]
    promises = {job: job.promise or 0 for job in promised}
    rig.restart(island.with_accounts(TREE | {"arts": AccountNode("physics")}, limits))
    late = rig.submit("u2", account="arts", nodes=1, time=10)
    rig.run_until(7)
    if cancels and promised and not promised[-1].state.is_final:
        rig.do(Cancel(promised[-1].id))
        del promises[promised[-1]]
    rig.restart()
    rig.run_until(1000)  # Each cycle checks that only what is older than the limit exceeds it.
    assert broken(rig) == []
    assert all(job.started <= promise for job, promise in promises.items())
    assert late.state is State.COMPLETED


def test_work_that_is_older_than_a_limit_counts_against_it():
    rig = Rig(whole_nodes().with_accounts(TREE))
    old = [rig.submit(account="physics", nodes=1, time=time) for time in (10, 20, 30)]
    rig.restart(whole_nodes().with_accounts(TREE, [Limit(account="science", max_nodes=2)]))
    assert [job.state for job in old] == [State.RUNNING] * 3
    assert rig.submit(account="biology", nodes=1, time=10).start == 20


def test_an_account_with_many_users_gets_no_more_than_one_with_few():
    rig = Rig(whole_nodes(1, **FAIR).with_accounts(TREE))
    rig.submit("u0", nodes=1, time=10)
    many = [rig.submit(f"u{n}", account="physics", nodes=1, time=10) for n in (1, 2, 3)]
    few = [rig.submit("u4", account="arts", nodes=1, time=10) for _ in range(2)]
    assert [job.start for job in (*many, *few)] == [10, 30, 50, 20, 40]


def test_accounts_get_the_machine_in_proportion_to_their_shares():
    tree = TREE | {"science": AccountNode(shares=3)}
    rig = Rig(whole_nodes(1, **FAIR).with_accounts(tree))
    jobs = [rig.submit(it, account=it, nodes=1, time=10) for it in ["arts", "physics"] * 12]
    rig.run_until(155)
    started = [job.user for job in jobs if job.started is not None]
    assert (started.count("physics"), started.count("arts")) == (12, 4)


def gpu_nodes(*gpus):
    return [Node(f"g{n}", "main", 16, 4096, (Gpu("a", 1),) * n) for n in gpus]


def test_a_gpu_counts_as_its_share_of_its_nodes_cpus():
    rig = Rig(island_of(gpu_nodes(2), **FAIR))
    rig.submit("gpu", gpus=1, tasks=1, time=10)
    rig.submit("cpu", tasks=4, time=10)
    for _ in range(2):
        used = [rig.engine.shares.used(Party(None, user), 0) for user in ("gpu", "cpu")]
        assert used == [80, 40]
        rig.restart()


def test_a_resize_leaves_nothing_of_what_was_charged_in_advance():
    nodes = [*gpu_nodes(2), replace(*gpu_nodes(0), name="c")]
    options = {"policy_options": {"half_life": 10**12}} | FAIR
    rig = Rig(island_of(nodes, Partition("main", Sharing.WHOLE_NODE), **options))
    rig.submit("u2", nodes=1, time=1)
    job = rig.submit(nodes=2, time=1000)
    rig.run_until(11)
    rig.do(Resize(job.id, drop=frozenset(job.nodes[1:])))
    rig.finish(job, at=21)
    assert rig.engine.shares.used(Party(None, "u1"), 21) == pytest.approx(32 * 10 + 16 * 10)


def test_max_running_counts_requests_whatever_their_size():
    rig = Rig(whole_nodes().with_accounts(TREE, [Limit("*", "science", max_running=2)]))
    users = "u1", "u1", "u1", "u2"
    assert [rig.submit(it, account="physics", time=10).start for it in users] == [0, 0, 10, 0]


def test_a_limit_for_each_job_binds_its_submit_its_range_and_its_growth():
    rig = Rig(whole_nodes(8).with_accounts(TREE, [Limit(account="arts", max_nodes_per_job=2)]))
    with pytest.raises(Refused, match="account arts has the limit max_nodes_per_job = 2"):
        rig.submit(account="arts", nodes=3, time=10)
    job = rig.submit(account="arts", nodes=2, time=10)
    with pytest.raises(Refused, match="max_nodes_per_job = 2"):
        rig.do(Resize(job.id, 3))
    ranged = rig.submit(account="arts", nodes=1, range=Range(Dimension.NODES, 5), time=10)
    assert (ranged.start, ranged.size.nodes) == (0, 2)
