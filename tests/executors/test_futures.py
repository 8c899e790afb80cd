import concurrent.futures
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import ccs
from ccs import Executor, JobFailed, State
from ccs.executors import pickling
from tests.harness import FOUR_NODES, wait_for


@pytest.fixture(scope="module")
def island(start_module_island):
    return start_module_island(FOUR_NODES)


@pytest.fixture
def client(island, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    yield island.client()
    assert not list(tmp_path.glob(".ccs-calls-*"))


def test_closures_and_large_values_go_there_and_back(client):
    padding = os.urandom(3_000_000)
    with Executor(client, time="1m", nodes=2, env={"WORD": "hi"}) as executor:
        future = executor.submit(lambda name: (os.environ[name], padding[::-1]), name="WORD")
        sums = executor.map(
            lambda a, b: (a + b, os.environ["CCS_JOB_ID"]), "abc", "xyz", chunksize=2
        )
    assert future.result() == ("hi", padding[::-1])
    assert (future.job.state, future.job.node_count) == (State.COMPLETED, 2)
    first, second = str(future.job.id + 1), str(future.job.id + 2)
    assert list(sums) == [("ax", first), ("by", first), ("cz", second)]
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(print)


def test_each_way_to_fail_reaches_the_future(client):
    def divide():
        return 1 / 0

    def die():
        print("last words", flush=True)
        os.kill(os.getpid(), signal.SIGKILL)

    def raise_what_cannot_come_back():
        class Odd(Exception):
            def __init__(self, a, b):
                super().__init__(f"{a} and {b}")

        raise Odd(1, 2)

    with Executor(client, time="1m") as executor:
        calls = (divide, die, raise_what_cannot_come_back, lambda: threading.Lock())
        divided, died, odd, lock = (each.exception() for each in list(map(executor.submit, calls)))
    assert isinstance(divided, ZeroDivisionError)
    assert "in divide" in str(divided.__cause__)
    assert isinstance(died, JobFailed)
    assert (died.record.exit_code, died.record.name) == (137, "die")
    assert str(died).endswith("last words")
    assert "Odd: 1 and 2" in str(odd)
    assert "cannot pickle" in str(lock)


def test_cancelling_a_future_cancels_its_job_and_no_job_costs_a_thread(client):
    executor = Executor(client, time="5m", nodes=4)
    running = executor.submit(time.sleep, 300)
    wait_for(running.running)
    threads = threading.active_count()
    waiting = [executor.submit(time.sleep, 300) for _ in range(12)]
    assert threading.active_count() <= threads + 1  # gRPC's own may not have begun yet.

    assert (running.cancel(), waiting[0].cancel()) == (False, True)
    assert client.get(waiting[0].job).state is State.CANCELLED
    client.cancel(waiting[1].job)
    wait_for(waiting[1].cancelled)
    executor.shutdown(wait=False, cancel_futures=True)
    assert not concurrent.futures.wait(waiting, 30).not_done
    assert all(each.cancelled() and not each.job.attempt for each in waiting)

    client.cancel(running.job)
    assert running.exception(30).record.state is State.CANCELLED
    executor.shutdown()


def test_ctrl_c_ends_running_jobs_too(client):
    futures = []

    def interrupted():
        with Executor(client, time="5m") as executor:
            futures.append(executor.submit(time.sleep, 300))
            wait_for(futures[0].running)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert client.get(futures[0].job).state is State.CANCELLED


def test_a_result_comes_although_its_job_ended_while_nobody_listened(island, client):
    def wait_for_file():
        while not os.path.exists("go"):
            time.sleep(0.01)
        return 42

    with Executor(client, time="1m") as executor:
        future = executor.submit(wait_for_file)
        wait_for(future.running)
        os.kill(island.pids()["access"], signal.SIGKILL)
        Path("go").touch()
        assert future.result(60) == 42


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_a_file_that_someone_else_wrote_is_not_unpickled(client):
    with Executor(client, time="1m", not_before="+1h") as executor:
        future = executor.submit(print)
        (call,) = Path().glob(".ccs-calls-*/*.call")
        assert call.parent.stat().st_mode & 0o077 == 0
        for path in (call, call.with_suffix(".result")):
            pickling.write(path, "another secret", pickle.dumps(Trap()))
        client.alter(future.job, not_before=None)
        with pytest.raises(ccs.CcsError, match="not unpickled"):
            future.result(60)
    assert not Path("sprung").exists()


def test_a_script_uses_its_own_modules_and_waits_for_its_jobs_at_exit(island, tmp_path):
    (tmp_path / "neighbour.py").write_text("def double(n): return 2 * n")
    (tmp_path / "main.py").write_text(
        "import neighbour\n"
        "from ccs import Executor\n"
        "future = Executor(time='1m').submit(neighbour.double, 21)\n"
        "future.add_done_callback(lambda future: print(future.result()))\n"
    )
    command = [sys.executable, tmp_path / "main.py"]
    assert subprocess.check_output(command, cwd=island.workdir, env=island.env) == b"42\n"
    assert not list(island.workdir.iterdir())


def test_a_listing_loads_none_of_this(island):
    command = [sys.executable, "-X", "importtime", "-m", "ccs", "ls"]
    report = subprocess.run(command, env=island.env, capture_output=True, text=True, check=True)
    loaded = {line.rpartition("|")[2].strip() for line in report.stderr.splitlines()}
    assert "ccs.client.connection" in loaded
    assert not loaded & {
        "ccs.client.aio",
        "ccs.coallocation.islands",
        "ccs.executors.futures",
        "ccs.executors.job_tracker",
    }
