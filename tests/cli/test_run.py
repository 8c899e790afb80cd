import os
import select
import signal
import subprocess
import termios

import pytest

from ccs import InvalidInput, Refused, State
from tests.harness import CCS, FOUR_NODES, wait_for


@pytest.fixture(scope="module")
def island(start_module_island):
    return start_module_island(FOUR_NODES)


@pytest.fixture
def start(island):
    """Starts `ccs run` on a shell script."""
    processes = []

    def start(script, *options, **streams):
        streams = streams or {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [CCS, "run", "-t", "1m", *options, "--", "sh", "-c", script]
        processes.append(subprocess.Popen(command, cwd=island.workdir, env=island.env, **streams))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


def last_job(island):
    return island.client().list(all=True)[-1]


def test_it_behaves_like_the_command(island):
    done = island.ccs("run", "sh", "-c", "tac; echo oops >&2; exit 7", input="a\nb\n", check=False)
    notice, *errors = done.stderr.splitlines()
    assert (done.returncode, done.stdout, errors) == (7, "b\na\n", ["oops"])
    assert notice.startswith(f"ccs: job {last_job(island).id} starts now")
    assert not list(island.workdir.iterdir())


@pytest.mark.parametrize("output", ["/dev/stderr", "//dev/./fd/1", "/proc/self/fd/2"])
def test_the_agents_own_streams_are_no_output(island, output):
    with pytest.raises(InvalidInput, match="ccs logs -f"):
        island.client().submit(["true"], output=output)


def test_output_that_cannot_be_read_does_not_change_the_status(island):
    done = island.ccs("run", "-o", "/dev/null", "--", "echo", "x")
    assert "not a plain file" in done.stderr


def test_a_job_whose_output_cannot_be_made_says_why(island, tmp_path):
    client = island.client()
    (tmp_path / "link").symlink_to("/dev/stderr")
    assert "agent's log" in client.wait(client.submit(["true"], output=tmp_path / "link")).reason
    job = client.submit(["true"], output=tmp_path / "no" / "out", hold=True)
    (tmp_path / "no").touch()
    client.wait(client.release(job), 30)
    with pytest.raises(Refused, match="not a directory"):
        list(client.output(job))


def test_a_later_attempt_does_not_wait_for_input(start):
    run = start("[ $CCS_ATTEMPT = 1 ] && kill -KILL $PPID; cat; echo $CCS_ATTEMPT", "--requeue=1")
    assert (run.wait(30), run.stdout.read()) == (0, b"2\n")


def test_a_time_out_is_124(island):
    done = island.ccs("run", "-t", "1s", "--", "sleep", "60", check=False)
    assert done.returncode == 124
    assert "timed out" in done.stderr


def test_ctrl_c_cancels_the_job_and_shows_its_last_words(island, start):
    run = start("trap 'echo bye; exit' TERM; echo up; sleep 60 & wait")
    assert run.stdout.readline() == b"up\n"
    run.send_signal(signal.SIGINT)
    assert (run.stdout.read(), run.wait()) == (b"bye\n", 130)
    assert last_job(island).state is State.CANCELLED


def test_a_reader_that_leaves_cancels_the_job(island, start):
    run = start("while echo y; do sleep 0.01; done")
    assert run.stdout.readline() == b"y\n"
    run.stdout.close()
    assert run.wait() == 141
    assert island.client().wait(last_job(island), 30).state is State.CANCELLED


def test_a_hang_up_leaves_the_job_running_and_ends_its_input(island, start, tmp_path):
    run = start(f"echo up; cat; until [ -e {tmp_path}/go ]; do sleep 0.02; done; echo on")
    assert run.stdout.readline() == b"up\n"
    run.send_signal(signal.SIGHUP)
    assert run.wait() == 129
    (tmp_path / "go").touch()
    assert island.ccs("logs", "-f", last_job(island).id).stdout == "up\non\n"


def test_a_hang_up_cancels_a_job_that_has_only_a_part_of_its_input(island, start):
    run = start("cat")
    run.stdin.write(b"half\n")
    run.stdin.flush()
    assert run.stdout.readline() == b"half\n"
    run.send_signal(signal.SIGHUP)
    assert run.wait() == 129
    assert island.client().wait(last_job(island)).state == "cancelled"


def test_it_carries_on_when_the_island_restarts_under_it(island, start):
    run = start("echo up; cat")
    assert run.stdout.readline() == b"up\n"
    island.ccs("restart")
    assert (run.communicate(b"on\n")[0], run.returncode) == (b"on\n", 0)


def test_on_a_terminal_the_job_has_one_too(start):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(ours, (30, 90))
    cooked, screen = termios.tcgetattr(ours), bytearray()

    def shows(text):
        if select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 4096))
        return text in screen

    script = "trap 'echo caught' INT; while :; do stty size; sleep 0.05; done"
    run = start(script, stdin=theirs, stdout=theirs, stderr=theirs)
    wait_for(lambda: shows(b"30 90") and termios.tcgetattr(ours) != cooked)
    termios.tcsetwinsize(ours, (40, 120))
    run.send_signal(signal.SIGWINCH)
    wait_for(lambda: shows(b"40 120"))
    os.write(ours, b"typed\x03")
    wait_for(lambda: shows(b"caught"))
    os.write(ours, b"\x03\x03\x03")
    assert run.wait() == 130
    assert termios.tcgetattr(ours) == cooked
    os.close(ours)
    os.close(theirs)


def test_down_with_kill_ends_it_at_once(island, start):  # Last, since it takes the island along.
    pipe = subprocess.PIPE
    run = start("echo up; sleep 60", stdin=pipe, stdout=pipe, stderr=pipe)
    assert run.stdout.readline() == b"up\n"
    island.ccs("down", "--kill")
    assert run.wait(10) == 143
    assert b"is cancelled" in run.stderr.read()


def test_a_job_whose_input_is_used_up_is_no_success_at_its_next_attempt(island):
    script = "[ $CCS_ATTEMPT = 1 ] && read line && kill -KILL $PPID; wc -l"
    done = island.ccs("run", "--requeue=1", "--", "sh", "-c", script, input="a\nb\n", check=False)
    assert (done.returncode, "its input is used up" in done.stderr) == (125, True)
