from types import SimpleNamespace

import pytest

from benchmarks.campaigns import lower_bound, scaffolds
from ccs.campaigns import pilot_control
from ccs.campaigns.pilot_control import PilotControl
from ccs.campaigns.service import pilots
from ccs.client.campaigns.service import may_pass
from ccs.launchers import Launcher
from ccs.model.errors import Busy, CcsError, Denied, NotFound, Unreachable
from ccs.model.time import DAY, HOUR, MINUTE
from ccs.rpc.v1 import campaign_pb2 as pb
from ccs.store.database import Database
from tests.campaigns.rig import Rig, items, step
from tests.store.conftest import new_home  # noqa: F401


@pytest.fixture
def rig(new_home):  # noqa: F811
    return Rig(Database.for_writing(new_home(), "campaigns"))


def news(pilot, state, **more):
    return [pb.PilotNews(number=pilot.number, state=f"PILOT_STATE_{state}", job="7", **more)]


def test_the_number_and_size_of_pilots_follow_the_work_left(rig):
    rig.start([step("s")], items(10))
    sizes = []
    wanted = rig.wanted()
    while wanted:
        sizes.append((wanted[0].least.cpus, wanted[0].most_cpus))
        wanted = rig.wanted(news=news(wanted[0], "STARTING", cpus=4))
    assert sizes == [(1, 10), (1, 6), (1, 2)]


def test_on_a_full_island_one_pilot_waits_and_is_withdrawn_when_the_work_is_gone(rig):
    rig.start([step("s")], items(3))
    worker = rig.pilot()
    (spare,) = rig.wanted()
    assert rig.wanted(news=news(spare, "PENDING")) == []
    worker.lease(cpus=3)
    assert [each.state for each in rig.drive()] == [pb.PILOT_STATE_RUNNING, pb.PILOT_STATE_ENDING]


def test_pilots_are_asked_to_last_for_the_longest_task_seen(rig):
    rig.start([step("s")], items(50))
    pilot = rig.pilot()
    pilot.lease()
    pilot.report(seconds=960)
    (wanted,) = rig.wanted()
    assert (wanted.seconds, wanted.most_seconds) == (1200, 3840)


def test_a_pilot_past_its_time_takes_tasks_only_while_nothing_waits_for_it(rig):
    rig.start([step("s")], items(5))
    (wanted,) = rig.wanted()
    pilot = rig.pilot(wanted=wanted, seconds=HOUR)
    assert pilot.lease() == ["t1"]
    rig.now = pilot.end
    assert pilot.lease(cpus=1) == []
    rig.drive(news=news(wanted, "STARTING", extensible_until=rig.now + DAY))
    assert pilot.lease(cpus=1) == ["t2"]
    rig.drive(news=news(wanted, "STARTING"))
    assert pilot.lease(cpus=1) == []
    assert pilot.report().drained


def test_a_task_without_a_limit_begins_only_with_time_to_spare(rig):
    rig.start([step("s")], items(5))
    pilot = rig.pilot(seconds=1000)
    pilot.lease()
    rig.now += 400
    pilot.report(seconds=400)
    assert pilot.lease() == []


def test_a_step_of_several_nodes_gets_pilots_of_its_own(rig):
    rig.start([step("small"), step("wide", nodes=3)], items(1) + items(1, 1))
    shared, wide = rig.wanted()
    assert (shared.HasField("step"), wide.step) == (False, 1)
    pilot = rig.pilot(cpus=6, wanted=wide)
    pilot.lease()
    assert list(pilot.held) == [2]


def test_a_stuck_launcher_holds_up_no_other(rig):
    rig.start([step("s")], items(1), launchers=["slurm", "gridengine"])
    (stuck,) = rig.wanted(launcher=0)
    rig.drive(launcher=0, news=news(stuck, "PENDING"))
    assert len(rig.wanted(launcher=1)) == 1


def test_a_campaign_fails_only_when_every_launcher_has_failed_again_and_again(rig):
    rig.start([step("s")], items(1), launchers=["slurm", "gridengine"])
    for launcher in (0, 0, 0, 1, 1, 1):
        assert rig.state == "running"
        (pilot,) = rig.wanted(launcher=launcher)
        assert not rig.drive(launcher, news(pilot, "ENDED", message="No sbatch."))
        rig.pass_time(5)
    assert rig.state == "failed"
    assert "No sbatch." in rig.campaign.reason
    rig.change("RETRY")
    assert rig.wanted()


@pytest.mark.parametrize("fate", ["dies", "falls silent", "returns to its unfit node"])
def test_pilots_that_call_but_never_try_a_task_are_not_started_without_end(rig, fate):
    rig.start([step("s")], items(1))
    for _ in range(8):
        for wanted in rig.wanted():
            pilot = rig.pilot(wanted=wanted)
            if fate == "dies":
                rig.drive(news=news(wanted, "ENDED"))
            elif fate == "returns to its unfit node":
                assert pilot.lease() == ["t1"]
                pilot.exchange(leaving=True, unfit="No blast here.")
        rig.pass_time(61)
    assert rig.state == "failed"
    assert "n1" in rig.campaign.reason
    assert not rig.tasks()[0].history.tries


@pytest.mark.parametrize(("check", "state"), [([], "failed"), ([b"is-fit"], "running")])
def test_only_a_campaign_with_a_check_searches_a_whole_cluster_for_a_fit_node(rig, check, state):
    rig.start([step("s")], items(1), check=check)
    for number in range(15):
        for wanted in rig.wanted():
            rig.pilot(f"n{number}", wanted=wanted).exchange(leaving=True, unfit="No blats here.")
        rig.pass_time(5)
    assert rig.state == state


def launcher_of(directory, **scripts):
    for name, text in scripts.items():
        (directory / name).write_text(f"#!/bin/sh\n{text}")
        (directory / name).chmod(0o755)
    return Launcher("own", [directory], {})


@pytest.fixture
def drive_blindly(rig, tmp_path, monkeypatch):
    """With a `status` that fails after so many answers. Gives the jobs that were terminated."""
    clock = SimpleNamespace(time=lambda: rig.now, monotonic=lambda: rig.now, sleep=lambda _: None)
    monkeypatch.setattr(pilot_control, "time", clock)
    ended = tmp_path / "ended"
    ended.touch()

    def drive(*, answers_once, poll, seconds):
        pending = """echo '{"jobs": {"7": {"state": "pending"}}}'"""
        once = f"mkdir {tmp_path}/once 2>&- && {pending} && exit\n" * answers_once
        launcher = launcher_of(
            tmp_path,
            start="""echo '{"id": 7}'""",
            status=f"{once}echo No squeue. >&2; exit 1",
            terminate=f"echo >> {ended}",
        )
        until = rig.now + seconds

        def service(request):
            rig.pass_time(poll)
            answer = rig.do(pilots.drive, request)
            answer.dismissed |= rig.now > until
            return answer

        PilotControl(launcher, rig.id, pb.Definition(), {}, "python").run(service, 0, 1, poll)
        return len(ended.read_text())

    rig.start([step("s")], items(1), launchers=["own"], lease_seconds=DAY)
    return drive


def test_a_campaign_whose_launcher_never_tells_a_status_fails_with_the_cause(rig, drive_blindly):
    assert drive_blindly(answers_once=False, poll=3 * MINUTE, seconds=HOUR) == 3
    assert rig.state == "failed"
    assert "No squeue" in rig.campaign.reason


def test_a_pilot_keeps_its_place_in_a_queue_through_an_outage(rig, drive_blindly):
    assert drive_blindly(answers_once=True, poll=4 * HOUR, seconds=DAY) == 0
    assert [pilot.state for pilot in rig.campaign.pilots] == [pb.PILOT_STATE_PENDING]


def test_a_pilot_that_calls_needs_no_status(rig, drive_blindly):
    (wanted,) = rig.wanted()
    rig.drive(news=news(wanted, "PENDING"))
    rig.pilot(wanted=wanted).lease()
    assert drive_blindly(answers_once=False, poll=10 * MINUTE, seconds=HOUR) == 0
    assert [pilot.state for pilot in rig.campaign.pilots] == [pb.PILOT_STATE_RUNNING]


@pytest.mark.parametrize(
    ("kind", "passes"),
    [(Unreachable, True), (Busy, True), (CcsError, True), (Denied, False), (NotFound, False)],
)
def test_pilots_and_drivers_wait_out_an_island_that_is_away_busy_or_full(kind, passes):
    assert may_pass(kind("No.")) is passes


def test_a_job_that_cannot_be_ended_does_not_hide_the_end_of_another(tmp_path):
    launcher = launcher_of(tmp_path, terminate="exit 1", status="""echo '{"jobs": {}}'""")
    pilots = [
        pb.Pilot(number=1, job="1", state=pb.PILOT_STATE_ENDING),
        pb.Pilot(number=2, job="2", state=pb.PILOT_STATE_PENDING),
    ]
    heard = []

    def service(request):
        heard.extend((each.number, each.state) for each in request.news)
        return pb.DriveResponse(pilots=pilots, dismissed=bool(request.error))

    PilotControl(launcher, 1, pb.Definition(), {}, "python").run(service, 0, 1, 0)
    assert heard == [(2, pb.PILOT_STATE_ENDED)]


def test_the_expected_end_counts_the_tasks_that_are_yet_to_be_made(rig):
    rig.start([step("a"), step("b", after=[0])], items(10))
    pilot = rig.pilot(cpus=2)
    assert not rig.campaign.expected_end
    pilot.lease()
    pilot.report(seconds=10)
    assert rig.campaign.expected_end == rig.now + (8 + 10) * 10 / 2


def test_tasks_that_outlive_the_finished_ones_put_the_expected_end_off(rig):
    rig.start([step("a")], items(10))
    pilot = rig.pilot(cpus=2)
    pilot.lease()
    pilot.report(seconds=1)
    pilot.lease()
    assert rig.campaign.expected_end == rig.now + 7 * 1 / 2
    rig.now += 20
    assert rig.campaign.expected_end > rig.now + 7 * 10 / 2


@pytest.mark.parametrize(
    ("attempt", "expected"),
    [
        ({"seconds": 0.002}, "Tasks take only 2.0 ms, so overhead dominates."),
        ({"seconds": 1, "command_seconds": 0.2}, "Tasks spend 80% of their time on staging"),
        ({"seconds": 400}, "Tasks take up to 6m40s, which is too long for pilots of 10m."),
        ({"seconds": 10}, None),
    ],
)
def test_status_warns_of_pieces_that_are_too_short_or_too_long(rig, attempt, expected):
    rig.start([step("s")], items(30), seconds=600)
    pilot = rig.pilot(cpus=20)
    pilot.lease()
    pilot.report(**attempt)
    warnings = rig.campaign.warnings
    assert warnings[0].startswith(expected) if expected else not warnings


def enzyme_pipeline(rig, *, split):
    """When it ends on four nodes, by the rig's clock."""
    inputs = scaffolds()
    last = step("design", [1], split=pb.Split(count=1) if split else None)
    rig.start([step("match"), step("clean", [0]), last], items(len(inputs)))
    began, pilots, ends = rig.now, [rig.pilot(f"n{number}") for number in range(4)], {}
    while rig.state == "running":
        for pilot in (each for each in pilots if each not in ends):
            if pilot.held or pilot.lease():
                task = next(iter(pilot.held.values()))
                *first, designs = inputs[int(task.spec.values["item"]) - 1]
                design = designs[task.spec.inputs[0].offset] if task.spec.step == 2 else 0
                seconds = [*first, design if split else sum(designs)][task.spec.step]
                ends[pilot] = rig.now + seconds, seconds, task.number, len(designs)
        pilot = min(ends, key=ends.get)
        rig.now, seconds, number, designs = ends.pop(pilot)
        pieces = pb.Pieces(pieces=[pb.File(offset=at) for at in range(designs)])
        pilot.report(number, seconds=seconds, outputs=[pb.Output(pieces={2: pieces})])
    return rig.now - began


@pytest.mark.slow
def test_the_enzyme_pipeline_ends_near_its_bound_and_sooner_if_its_last_step_is_split(rig):
    whole, split = enzyme_pipeline(rig, split=False), enzyme_pipeline(rig, split=True)
    assert [progress.done for progress in rig.campaign.steps] == [10, 10, 286]
    assert lower_bound(split=True) <= split < 1.05 * lower_bound(split=True)
    assert split < 0.8 * whole
