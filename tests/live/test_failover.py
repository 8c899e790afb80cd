"""Two heads and a node on this host, each with a home of its own, and a real PostgreSQL."""

import itertools
import json
import threading
import time
from contextlib import contextmanager, suppress
from datetime import datetime

import psutil
import pytest

from ccs.admin.daemons import role
from ccs.model.errors import Unreachable
from tests.cluster.loopback import Loopback
from tests.harness import wait_for
from tests.peers.postgres import running_postgres

pytestmark = pytest.mark.slow

TAKEOVER_SECONDS = 15


@pytest.fixture(scope="module")
def postgres():
    with running_postgres() as server:
        yield server


@pytest.fixture(scope="module")
def hosts(start_module_island, postgres):
    config = f'listen = "127.0.0.1"\ndatabase = "{postgres.new_database()}"\n'
    config += '[access]\nadmin_hosts = ["n1"]\n[[nodes]]\nnames = "n1"\ncpus = 8\n'
    cluster = Loopback(start_module_island, config)
    invitation = cluster.invite("--standby")
    spare = cluster.join("spare", "--address", "127.0.0.2", invitation=invitation)
    file = spare.home.config_file
    file.write_text(file.read_text().replace('listen = "127.0.0.1"', 'listen = "127.0.0.2"'))
    spare.ccs("restart")
    return cluster.head, spare, cluster.add_node("n1")


@pytest.fixture
def heads(hosts):
    """The one that leads, and the one that stands by."""
    wait_for(lambda: {role(host.home)[0] for host in hosts[:2]} == {"head", "standby"})
    return sorted(hosts[:2], key=lambda host: role(host.home)[0])


@contextmanager
def under_load(node):
    """Yields a function that waits until the island answers again. Then checks every promise."""
    client, work, done = node.client(), node.workdir, threading.Event()
    marks, gate = work / f"marks-{time.time_ns()}", work / f"gate-{time.time_ns()}"
    long = client.submit(
        ["sh", "-c", f"echo long >> {marks}; until [ -e {gate} ]; do sleep 0.2; done"], chdir=work
    )
    acknowledged = {}

    def submit():
        for number in itertools.count():
            while not done.wait(0.05) or number in tried:
                tried.add(number)
                with suppress(Unreachable):
                    command = ["sh", "-c", f"echo {number} >> {marks}"]
                    job = client.submit(command, chdir=work, key=f"{marks.name}-{number}")
                    acknowledged[str(number)] = job.id
                    break
            else:
                return

    def answers_again():
        began, count = time.monotonic(), len(acknowledged)
        wait_for(lambda: len(acknowledged) > count + 1, 90)
        print(f"Submits were answered after {(seconds := time.monotonic() - began):.1f} s.")
        return seconds

    tried = set()
    (load := threading.Thread(target=submit, daemon=True)).start()
    try:
        wait_for(lambda: len(acknowledged) > 5 and marks.exists())
        yield answers_again
    finally:
        done.set()
        gate.touch()
    load.join()
    node.ccs("wait", long.id, *acknowledged.values())
    assert sorted(marks.read_text().split()) == sorted(["long", *acknowledged])


def loading_seconds(host):
    """How long its managers took to start, the part of a takeover that load stretches."""

    def last(daemon, message):
        lines = host.home.log(daemon).read_text().splitlines()
        line = [line for line in lines if f'"message": "{message}' in line][-1]
        return datetime.fromisoformat(json.loads(line)["time"]).timestamp()

    ready = max(last(daemon, "Ready.") for daemon in ("access", "planning", "machine"))
    return ready - last("island", "This host is the head")


def test_the_standby_carries_on_when_the_head_is_killed(hosts, heads):
    head, standby = heads
    with under_load(hosts[2]) as answers_again:
        for pid in sorted(head.pids().values()):
            psutil.Process(pid).kill()
        assert answers_again() - loading_seconds(standby) < TAKEOVER_SECONDS
    assert role(standby.home)[0] == "head"
    head.ccs("up")
    assert role(head.home)[0] == "standby"


def test_a_head_that_was_frozen_wakes_up_as_a_standby(hosts, heads):
    head, standby = heads
    with under_load(hosts[2]) as answers_again:
        frozen = [psutil.Process(pid) for pid in head.pids().values()]
        for process in frozen:
            process.suspend()
        try:
            assert answers_again() - loading_seconds(standby) < TAKEOVER_SECONDS
        finally:
            for process in frozen:
                process.resume()
        wait_for(lambda: role(head.home)[0] == "standby" and "planning" not in head.pids())
    assert role(standby.home)[0] == "head"


def test_a_restart_of_postgres_loses_nothing(hosts, heads, postgres):
    with under_load(hosts[2]) as answers_again:
        postgres.stop()
        postgres.start()
        answers_again()
