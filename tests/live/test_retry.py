"""A retry keeps its dependencies, and no run destroys another's output."""

import os

import pytest

from ccs import Refused, State
from tests.harness import FOUR_NODES
from tests.live.jobs import lines, shell, until_told
from tests.needs import need

FAIL_ONCE = "echo run $CCS_JOB_ID; [ -e mended ]"


@pytest.fixture(scope="module")
def shared_island(start_module_island):
    return start_module_island(FOUR_NODES)


@pytest.fixture
def attributes(tmp_path):
    try:
        os.setxattr(tmp_path, "user.test", b"")
    except OSError:
        need(False, "a file system with extended attributes")


def texts(directory, pattern):
    return sorted(file.read_text() for file in directory.glob(pattern))


@pytest.mark.slow
def test_a_retry_waits_for_the_newest_retry_of_its_parent(client, tmp_path):
    parent = shell(client, "until [ -e go ]; do sleep 0.02; done; rm go; [ -e mended ]")
    child = shell(client, "true", after=[parent.id])
    (tmp_path / "go").touch()
    assert client.wait(child).state is State.CANCELLED
    with pytest.raises(Refused, match=f"Run `ccs retry {parent.id}` first"):
        client.retry(child)

    (tmp_path / "go").touch()
    second = client.wait(client.retry(parent))
    with pytest.raises(Refused, match=f"{second.id} has ended as failed"):
        client.retry(child)

    (tmp_path / "mended").touch()
    third, again = client.retry(second), client.retry(child)
    assert (again.after, again.state) == ((third.id,), State.PLANNED)
    (tmp_path / "go").touch()
    assert client.wait(again).start >= client.get(third).end


def test_after_any_follows_a_retry_too(client, tmp_path):
    parent = until_told(client, "go")
    child = shell(client, "true", after_any=[parent.id])
    client.cancel(parent)
    client.wait(child)
    second = client.retry(parent)
    assert client.retry(child).after_any == (second.id,)


def test_a_dependant_of_an_array_needs_each_elements_newest_run(client, tmp_path):
    script = "until [ -e go ]; do sleep 0.02; done; [ -e ok$CCS_ARRAY_INDEX ]"
    array = shell(client, script, array="1-3")
    child = shell(client, "true", after=[array.id])
    for name in ("ok1", "go"):
        (tmp_path / name).touch()
    client.wait(array)
    (tmp_path / "ok2").touch()
    second = client.retry(array, failed=True, key="once")
    client.wait(second)
    with pytest.raises(Refused, match=f"{second.id}_3 has ended as failed"):
        client.retry(child)

    (tmp_path / "go").rename(tmp_path / "ok3")
    third = client.retry(array, failed=True)
    assert sum(third.elements.values()) == 1
    assert client.retry(array, failed=True, key="once").id == second.id
    again = client.retry(child)
    assert again.after == (third.id,)
    (tmp_path / "go").touch()
    assert client.wait(again).state is State.COMPLETED


def test_a_retry_starts_no_sooner_than_the_job_was_allowed_to(client):
    job = shell(client, "true", not_before="+1h")
    client.cancel(job)
    assert client.retry(job).not_before == job.not_before


def test_a_retry_keeps_the_logs_of_the_runs_before(client, tmp_path):
    script = f"echo trouble >&2; {FAIL_ONCE}"
    runs = [client.wait(shell(client, script, output="train.log", error="train.err"))]
    runs += [client.wait(client.retry(runs[0])) for _ in range(2)]
    assert [lines(client, run) for run in runs] == [[f"run {run.id}"] for run in runs]
    assert (tmp_path / "train.log").read_text() == f"run {runs[-1].id}\n"
    assert texts(tmp_path, "train.err*") == ["trouble\n"] * 3


@pytest.mark.usefixtures("attributes")
def test_only_a_file_that_a_new_submit_names_again_is_overwritten(client, tmp_path):
    old, _ = (client.wait(shell(client, f"echo {it}", output="log")) for it in ("old", "new"))
    assert texts(tmp_path, "log*") == ["new\n"]
    with pytest.raises(Refused, match="A later job has overwritten"):
        b"".join(client.output(old))


@pytest.mark.usefixtures("attributes")
def test_the_elements_of_an_array_share_a_file_without_emptying_it(client, tmp_path):
    for word in ("old", "new"):
        client.wait(shell(client, f"echo {word} $CCS_ARRAY_INDEX", array="1-9", output="all"))
    for file, word in zip(sorted(tmp_path.glob("all*")), ("new", "old"), strict=True):
        assert sorted(file.read_text().splitlines()) == [f"{word} {n}" for n in range(1, 10)]


def test_a_file_of_the_default_name_that_is_there_is_set_aside(client, tmp_path):
    job = shell(client, "echo new", hold=True)
    (tmp_path / f"ccs-{job.id}.out").write_text("old\n")
    client.wait(client.release(job))
    assert texts(tmp_path, "*.out") + texts(tmp_path, "*.out.old") == ["new\n", "old\n"]


@pytest.mark.usefixtures("attributes")
@pytest.mark.slow
def test_two_islands_write_to_one_directory_at_once(start_island, tmp_path):
    one_node = FOUR_NODES.replace("n[1-4]", "n1")
    clients, jobs = [start_island(one_node).client() for _ in range(2)], []
    for number, client in enumerate(clients):
        script = f"echo {number}; until [ -e go ]; do sleep 0.02; done; echo {number}"
        jobs.append(shell(client, script, chdir=tmp_path))
        lines(client, jobs[-1])
    (tmp_path / "go").touch()
    assert [client.wait(job).id for client, job in zip(clients, jobs, strict=True)] == [1, 1]
    assert [lines(client, 1) for client in clients] == [["0", "0"], ["1", "1"]]
    assert texts(tmp_path, "ccs-1.out*") == ["0\n0\n", "1\n1\n"]
