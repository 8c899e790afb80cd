from ccs.engine.events import GpusIdle, Requeue
from ccs.model.history import EventKind
from ccs.model.machine import Gpu, Node
from ccs.model.operations import IdleGpus, Operations
from ccs.model.states import State
from ccs.model.time import DAY, HOUR, MINUTE
from tests.engine.rig import Rig, island_of

ENDING = IdleGpus(tell_after=30 * MINUTE, end_after=2 * HOUR)


def lab(idle_gpus=None):
    node = Node("n1", "main", 8, 8192, (Gpu("a100", 40960),) * 2)
    return Rig(island_of([node], site={"operations": Operations(idle_gpus=idle_gpus)}))


def report(rig, job, gpus, at):
    rig.run_until(at)
    rig.cycle(GpusIdle(job.id, job.attempt, gpus))


def warnings(rig):
    return [(note.at, note.cause) for note in rig.notes if note.what is EventKind.WARNED]


def test_by_default_the_owner_is_told_once_and_the_job_runs_on():
    rig = lab()
    job = rig.submit(gpus=1, time=DAY)
    for hour, gpus in enumerate((0, 1, 0, 1, 1), 1):
        report(rig, job, gpus, hour * HOUR)
        rig.restart()
    assert warnings(rig) == [(2 * HOUR, "idle-gpu")]
    assert (job.stopping, job.usage.idleness.gpus) == (None, 1)


def test_a_job_is_ended_only_a_whole_notice_after_its_last_warning():
    rig = lab(ENDING)
    job = rig.submit(gpus=2, time=DAY)
    for hour, gpus in ((1, 1), (4, 1), (5, 2), (6, 0), (7, 2), (8, 2)):
        report(rig, job, gpus, hour * HOUR)
        rig.restart()
    assert warnings(rig) == [(HOUR, "idle-gpu"), (5 * HOUR, "idle-end"), (7 * HOUR, "idle-end")]
    rig.run_until(10 * HOUR)
    assert not job.stopping, "without a report, nobody knows that it is still idle"
    report(rig, job, 2, 11 * HOUR)
    rig.finish(job, exit_code=0, stopped=True)
    assert (job.state, job.current.failure) == (State.FAILED, "idle-gpu")
    assert job.reason == "its GPUs had no load for 2h, after which this island ends a job"


def test_a_warning_does_not_count_for_the_next_attempt():
    rig = lab(ENDING)
    job = rig.submit(gpus=1, time=DAY)
    report(rig, job, 1, HOUR)
    rig.do(Requeue(job.id))
    rig.finish(job, exit_code=143, stopped=True)
    report(rig, job, 1, 5 * HOUR)
    assert (job.attempt, job.stopping, len(warnings(rig))) == (2, None, 2)


def test_a_job_in_a_reservation_is_not_ended():
    rig = lab(ENDING)
    job = rig.submit(gpus=1, time=8 * HOUR, inside=rig.reserve(gpus=1, time=DAY).id)
    for hour in (1, 5):
        report(rig, job, 1, hour * HOUR)
    assert (job.stopping, warnings(rig)) == (None, [(HOUR, "idle-gpu")])


def test_gpus_that_only_come_with_a_whole_node_are_not_held_against_a_job():
    rig = lab(ENDING)
    job = rig.submit(exclusive=True, time=DAY)
    report(rig, job, 2, HOUR)
    assert (job.size.gpus, warnings(rig)) == (2, [])
