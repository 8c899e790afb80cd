import importlib.util
import os
import signal
import threading
from datetime import timedelta
from pathlib import Path

import pytest

from ccs import State
from tests.harness import FOUR_NODES, wait_for
from tests.needs import need

pytestmark = pytest.mark.slow
MINUTE = timedelta(minutes=1)


@pytest.fixture(scope="module")
def psij():
    need(importlib.util.find_spec("psij"), "psij-python, which the extra `dev` has")
    return importlib.import_module("psij")


@pytest.fixture(scope="module")
def island(psij, start_module_island):
    return start_module_island(FOUR_NODES)


@pytest.fixture
def executor(psij, island, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = psij.JobExecutorConfig(work_directory=tmp_path / "work")
    yield psij.JobExecutor.get_instance("ccs", url=island.home.address("access"), config=config)
    wait_for(lambda: "ccs-tracker" not in [thread.name for thread in threading.enumerate()])
    assert not list(tmp_path.glob("work/ccs/*"))


@pytest.fixture
def submit(psij, executor):
    def submit(script, *arguments, **spec):
        job = psij.Job(psij.JobSpec("/bin/sh", ["-c", script, "sh", *arguments], **spec))
        executor.submit(job)
        return job

    return submit


def test_a_job_goes_through_each_state_once_and_text_stays_text(executor, submit):
    seen = []
    executor.set_job_status_callback(lambda job, status: seen.append(status.state.name))
    Path("in").write_text("typed\n")
    job = submit(
        'cat; echo "$A|$B|$1|$2"; cat $PSIJ_NODEFILE >&2',
        "${B}",
        "$(touch ran) 'quoted'",
        environment={"A": "`a` $HOME", "B": "job ${CCS_JOB_ID};"},
        stdin_path="in",
        stdout_path="out",
        stderr_path="err",
    )
    assert job.wait(MINUTE).exit_code == 0
    wait_for(lambda: len(seen) == 3)
    assert seen == ["QUEUED", "ACTIVE", "COMPLETED"]
    b = f"job {job.native_id};"
    assert Path("out").read_text() == f"typed\n`a` $HOME|{b}|{b}|$(touch ran) 'quoted'\n"
    assert tuple(Path("err").read_text().split()) == job.status.metadata["nodes"]


def test_processes_are_launched_across_the_nodes_of_a_reservation(psij, island, submit):
    client = island.client()
    with client.reservation(on="n[3-4]", time="20m") as reservation:
        job = submit(
            "echo $CCS_NODE",
            launcher="ccs",
            stdout_path="out",
            resources=psij.ResourceSpecV1(node_count=2, processes_per_node=2, memory=2**30),
            attributes=psij.JobAttributes(
                reservation_id=str(reservation.id),
                custom_attributes={"ccs.label": {"tool": "x"}, "slurm.qos": "other"},
            ),
        )
        assert job.wait(MINUTE).state.name == "COMPLETED"
    assert sorted(Path("out").read_text().split()) == ["n3", "n3", "n4", "n4"]
    record = client.get(job.native_id)
    assert (record.inside, record.labels["tool"]) == (reservation.id, "x")


def test_a_failure_says_why(psij, submit):
    Path("before.sh").write_text("echo no module >&2; exit 7")
    brief = psij.JobAttributes(duration=timedelta(seconds=1))
    jobs = submit("exit 3"), submit("true", pre_launch=Path("before.sh").absolute())
    failed, unprepared, late = (
        job.wait(MINUTE) for job in (*jobs, submit("sleep 99", attributes=brief))
    )
    assert {status.state.name for status in (failed, unprepared, late)} == {"FAILED"}
    assert (failed.exit_code, unprepared.exit_code) == (3, 7)
    assert "no module" in unprepared.message
    assert late.message.startswith("timeout")


def test_another_executor_lists_attaches_and_cancels_across_a_restart(
    psij, island, executor, submit
):
    job = submit("sleep 99")
    other = psij.JobExecutor.get_instance("ccs", url=executor.url, config=executor.config)
    assert other.list() == [job.native_id]
    twin, unknown = psij.Job(), psij.Job()
    other.attach(twin, job.native_id)
    other.attach(unknown, "99999")
    assert twin.wait(MINUTE, psij.JobState.ACTIVE).state.name == "ACTIVE"
    os.kill(island.pids()["access"], signal.SIGKILL)
    twin.cancel()
    assert [it.wait(MINUTE).state.name for it in (job, twin)] == ["CANCELED"] * 2
    assert unknown.wait(MINUTE).state.name == "FAILED"
    assert island.client().get(job.native_id).state is State.CANCELLED


def test_a_job_that_is_refused_can_be_mended_and_submitted_again(psij, executor):
    job = psij.Job(psij.JobSpec("/bin/true", resources=psij.ResourceSpecV1(node_count=5)))
    with pytest.raises(psij.SubmitException, match="4"):
        executor.submit(job)
    job.spec.resources = None
    job.spec.attributes.custom_attributes = {"ccs.walltime": "1h"}
    with pytest.raises(psij.InvalidJobException, match="no option 'walltime'"):
        executor.submit(job)
    job.spec.attributes.custom_attributes = None
    executor.submit(job)
    assert job.wait(MINUTE).state.name == "COMPLETED"
