"""A command names who loses by it, and a yes holds only for what was named."""

import contextlib
import os
import shlex
import subprocess
from datetime import timedelta

import pytest

from ccs import State
from tests.harness import CCS, FOUR_NODES, wait_for


@pytest.fixture(scope="module")
def island(start_module_island):
    return start_module_island(FOUR_NODES)


@pytest.fixture
def client(island):
    client = island.client()
    yield client
    client.withdraw(*client.list())
    wait_for(lambda: not client.list())
    client.resume("n[1-4]")


def sleeper(client, name, **options):
    return client.submit(["sleep", "900"], name=name, time="1h", output="/dev/null", **options)


@contextlib.contextmanager
def on_a_terminal(island, line, status):
    """Yields `question()`, which waits for one and returns the screen, and `answer(text)`."""
    ours, theirs = os.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    process = subprocess.Popen([CCS, *shlex.split(line)], env=island.env, **streams)
    os.close(theirs)

    def question():
        screen = b""
        while b"[y/N]" not in screen:
            screen += os.read(ours, 4096)
        return screen.decode()

    try:
        yield question, lambda text: os.write(ours, f"{text}\n".encode())
        assert process.wait(60) == status
    finally:
        process.kill()
        process.wait()
        os.close(ours)


@pytest.mark.parametrize(
    "line",
    [
        "admin maintenance --on n[1-2] --at now --time 1h --force",
        "admin drain n[1-2] --reason heat --now",
        "cancel {reservation}",
    ],
)
def test_a_yes_does_not_cover_a_job_that_came_while_the_user_read(island, client, line):
    reservation = client.reserve(on="n[1-2]", time="3h")
    sleeper(client, "early", inside=reservation)
    with on_a_terminal(island, line.format(reservation=reservation.id), 3) as (question, answer):
        assert "(early)" in question()
        sleeper(client, "late", inside=reservation)
        answer("y")
        assert "(late)" in question()
        answer("n")
    assert [(it.state, it.reason) for it in client.list()] == [(State.RUNNING, None)] * 3
    with on_a_terminal(island, line.format(reservation=reservation.id), 0) as (question, answer):
        question()
        answer("y")
    wait_for(lambda: not client.list(name="late"))


def test_a_script_is_not_asked_but_hears_what_it_kills(island, client):
    reservation = client.reserve(on="n1", time="3h")
    tenant, other = sleeper(client, "tenant", inside=reservation), sleeper(client, "other", on="n2")
    assert "(tenant)" in island.ccs("cancel", reservation.id).stderr
    assert "(other)" in island.ccs("admin", "drain", "n2", "-r", "heat", "--now").stderr
    assert [client.wait(job).state for job in (tenant, other)] == [State.CANCELLED, State.FAILED]


def test_cancelling_all_of_ones_own_asks_nothing(island, client):
    sleeper(client, "tenant", inside=client.reserve(on="n1", time="3h"))
    with on_a_terminal(island, "cancel --mine", 0):
        pass


@pytest.mark.parametrize("line", ["extend {job} {more}m", "alter {job} --time 1h{more}m"])
def test_a_job_that_outgrows_its_slot_says_that_its_promise_is_gone(island, client, line):
    first = client.reserve(nodes=4, time="1h")
    client.reserve(nodes=4, time="5h", at=first.end + timedelta(minutes=90))
    job = sleeper(client, "patient", guarantee=True)
    assert island.ccs(*line.format(job=job.id, more=10).split()).stderr == ""
    assert "up its promise" in island.ccs(*line.format(job=job.id, more=50).split()).stderr
