import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import func, select

from ccs.campaigns.service import changes, leases, tables
from ccs.campaigns.service.task_reports import FREE_LOSSES
from ccs.model.errors import Denied, InvalidInput, NotFound, Refused
from ccs.rpc.v1 import campaign_pb2 as pb
from ccs.store.database import Database
from tests.campaigns.rig import Rig, items, step
from tests.store.conftest import home, new_home, postgres, url  # noqa: F401


@pytest.fixture
def rig(home):  # noqa: F811
    database = Database.for_writing(home, "campaigns")
    yield Rig(database)
    database.close()


def test_the_migrations_make_the_tables_that_the_code_knows(rig):
    with rig.database.reading() as db:
        assert compare_metadata(MigrationContext.configure(db), tables.metadata) == []


def test_a_key_that_is_too_long_is_refused_and_not_taken_for_a_shorter_one(rig):
    rig.start([step("s")], items(1))
    definition = rig.do(lambda open_campaign: open_campaign.flow.definition)

    def create(key):
        request = pb.CreateCampaignRequest(definition=definition, idempotency_key=key)
        return rig.transactions.create(request, "alice")

    assert create("k" * 200) == create("k" * 200)
    with pytest.raises(InvalidInput, match="idempotency key"):
        create("k" * 201)


def test_a_failure_is_tried_elsewhere_and_only_so_often(rig):
    rig.start([step("s", retries=1)], items(2))
    bad, good = rig.pilot("bad"), rig.pilot("good")
    assert bad.lease() == ["t1"]
    bad.report(ending="FAILED", kind="exit 1", message="oops")
    assert bad.lease() == ["t2"]
    bad.report()
    assert bad.lease() == []
    assert good.lease() == ["t1"]
    good.report(ending="FAILED", kind="exit 1", message="again")

    assert rig.state == "failed"
    (group,) = rig.campaign.failures
    assert (group.tries, group.tasks, group.example.message) == (2, 1, "again")
    rig.change("RETRY")
    assert bad.lease(cpus=5) == ["t1"]
    bad.report()
    assert rig.state == "done"


def test_a_task_goes_back_to_the_same_node_if_no_other_takes_it(rig):
    rig.start([step("s")], items(1))
    pilot, _busy = rig.pilot("n1"), rig.pilot("n2")
    pilot.lease()
    pilot.report(ending="FAILED")
    rig.pass_time(6)
    assert pilot.lease() == ["t1"]


def test_a_lease_runs_out_and_its_late_report_counts_for_nothing(rig):
    rig.start([step("s", retries=0)], items(1))
    late = rig.pilot("n1")
    late.lease()
    rig.pass_time(59)
    assert rig.do(leases.is_held, 1, 1)
    rig.pass_time(2)
    assert not rig.do(leases.is_held, 1, 1)
    second = rig.pilot("n2")
    assert second.lease() == ["t1"]
    assert late.report().dismissed
    assert rig.state == "running"
    second.report()
    tries = [(each.ending, each.node) for each in rig.tasks()[0].history.tries]
    assert tries == [(pb.ENDING_LOST, "n1"), (pb.ENDING_DONE, "n2")]


def test_a_task_that_kills_its_pilots_fails_in_the_end(rig):
    rig.start([step("s", retries=1)], items(1))
    for _ in range(1 + FREE_LOSSES + 1):
        assert rig.state == "running"
        assert rig.pilot().lease() == ["t1"]
        rig.pass_time(61)
    assert rig.state == "failed"


def test_a_repeated_exchange_gets_the_same_leases_even_after_a_restart(rig):
    rig.start([step("s")], items(5))
    pilot = rig.pilot(cpus=2)
    assert pilot.lease() == ["t1", "t2"]
    rig.now += 3000
    rig.restart()
    rig.pass_time(0)
    assert [(lease.number, lease.serial) for lease in pilot.repeat().leases] == [(1, 1), (2, 1)]
    pilot.report()
    pilot.repeat()
    assert (rig.campaign.steps[0].done, rig.campaign.steps[0].free) == (2, 3)


def test_a_pilot_gets_only_what_fits_its_resources_and_its_time(rig):
    steps = [step("gpu", gpus=1), step("big", memory_mib=600), step("long", seconds=500)]
    rig.start([*steps, step("wide", nodes=2)], [t for at in range(4) for t in items(3, at)])

    def steps_of(pilot):
        pilot.lease()
        return [lease.spec.step for lease in pilot.held.values()]

    assert steps_of(rig.pilot(cpus=8, memory_mib=1000, seconds=499)) == [1]
    assert steps_of(rig.pilot(cpus=8, gpus=2, seconds=500)) == [0, 0, 2, 2, 2]


def test_an_unfit_pilot_costs_no_try_and_its_node_is_left_out(rig):
    rig.start([step("s", retries=0)], items(1))
    pilot = rig.pilot("n1")
    pilot.lease()
    pilot.exchange(leaving=True, unfit="No blast here.")
    assert not rig.tasks()[0].history.tries
    assert list(rig.wanted()[0].exclude) == ["n1"]
    assert rig.campaign.warnings == ["n1 is unfit: No blast here."]


def test_priorities_change_the_order_midway(rig):
    rig.start([step("a"), step("b")], items(3) + items(1, 1))
    pilot = rig.pilot()
    assert pilot.lease() == ["t1"]
    rig.change("PRIORITIZE", priority=5, tasks=[3])
    rig.change("PRIORITIZE", priority=2, step="b")
    pilot.lease(cpus=3)
    assert list(pilot.held) == [1, 3, 4, 2]
    with pytest.raises(NotFound, match="no task 5"):
        rig.change("PRIORITIZE", priority=1, tasks=[5])


def test_a_pause_lets_tasks_finish_and_a_cancel_does_not(rig):
    rig.start([step("s")], items(3))
    pilot = rig.pilot()
    pilot.lease()
    rig.change("PAUSE")
    assert pilot.report().drained
    assert (pilot.lease(), rig.campaign.steps[0].done) == ([], 1)
    rig.change("RESUME")
    assert pilot.lease() == ["t2"]
    rig.change("CANCEL")
    assert pilot.report().dismissed
    assert (rig.state, rig.campaign.steps[0].free) == ("cancelled", 2)


@pytest.mark.parametrize(("action", "state"), [("PAUSE", "paused"), ("CANCEL", "cancelled")])
def test_a_retry_of_a_stopped_campaign_runs_only_what_had_failed(rig, action, state):
    rig.start([step("a", retries=0), step("b", after=[0])], items(3))
    pilot = rig.pilot()
    pilot.lease()
    pilot.report(ending="FAILED")
    rig.change(action)
    rig.change("RETRY")
    rig.restart()
    pilot = rig.pilot(cpus=8)
    assert pilot.lease() == ["t1"]
    assert pilot.report().drained
    assert (rig.state, pilot.lease()) == (state, [])
    assert [(it.done, it.free, it.waiting) for it in rig.campaign.steps] == [(1, 2, 0), (0, 1, 0)]
    with pytest.raises(Refused, match="resume 1` runs the rest"):
        rig.change("RETRY")
    rig.change("RESUME")
    assert sorted(pilot.lease()) == ["t1", "t2", "t3"]


def test_a_resume_during_a_retry_runs_the_rest_too(rig):
    rig.start([step("s", retries=0)], [*items(2), pb.TaskSpec(name=b"last", parents=[2])])
    pilot = rig.pilot()
    pilot.lease()
    pilot.report(ending="FAILED")
    for action in ("PAUSE", "RETRY", "RESUME"):
        rig.change(action)
    assert pilot.lease(cpus=8) == ["t1", "t2"]
    pilot.report()
    assert pilot.lease() == ["last"]
    pilot.report()
    assert rig.state == "done"


def test_a_task_prefers_the_node_that_holds_its_input(rig):
    rig.start([step("a"), step("b", after=[0])], items(2))
    first, second = rig.pilot("n1"), rig.pilot("n2")
    first.lease(), second.lease(), first.report(), second.report()
    assert (second.lease(), first.lease()) == (["t2"], ["t1"])


def test_only_tasks_that_are_known_to_be_short_are_leased_ahead(rig):
    for seconds, expected in ((0.01, 20), (10, 0)):
        rig.start([step("s")], items(200))
        pilot = rig.pilot()
        pilot.lease(cpus=20)
        pilot.report(seconds=seconds)
        assert len(pilot.lease()) == 1 + expected


def test_an_earlier_result_is_offered_only_to_the_same_user_for_the_same_work(rig):
    def is_offered(command="true", user="alice", **values):
        rig.start([step("s", command=[command])], items(1, **values), user=user, force=False)
        pilot = rig.pilot()
        pilot.lease()
        offered = pilot.held[1].HasField("earlier")
        pilot.report()
        return offered

    assert [is_offered(), is_offered()] == [False, True]
    assert not any([is_offered("false"), is_offered(user="bob"), is_offered(size=b"2")])


def test_nobody_opens_anothers_campaign_and_a_deleted_one_leaves_nothing(rig):
    rig.start([step("a"), step("b", after=[0], gather_by="")], items(2))
    with pytest.raises(Denied), rig.transactions.open(rig.id, "bob"):
        pass
    with pytest.raises(Refused, match="has not ended"):
        rig.change("DELETE")
    rig.change("CANCEL")
    rig.change("DELETE")
    for table in set(tables.metadata.tables.values()) - {tables.counters}:
        assert rig.database.rows(select(func.count()).select_from(table)) == [(0,)]


def test_a_task_may_wait_only_for_earlier_ones(rig):
    with pytest.raises(InvalidInput, match="earlier tasks"):
        rig.start([step("s")], [pb.TaskSpec(name=b"loop", parents=[1])])
    request = pb.AddTasksRequest(first=1, tasks=items(2))
    rig.do(changes.add_tasks, request)
    rig.do(changes.add_tasks, request)
    assert len(rig.tasks()) == 2
