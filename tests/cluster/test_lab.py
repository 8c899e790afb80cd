"""An island that is shared without root: three real users on two servers, with stand-in GPUs."""

import contextlib
import json
import os
import re
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.cluster.hosts import Network, can_be_made
from tests.conftest import unix_user
from tests.docs.pages import page
from tests.docs.reader import Reader
from tests.gpus.driver import GPU_IS_LOST, Driver
from tests.harness import wait_for
from tests.mpi import programs
from tests.needs import need

pytestmark = pytest.mark.slow
SECRET = "swordfish-4711"


class Lab:
    def __init__(self, network, users, driver):
        self.network, self.driver = network, driver
        self.users = dict(zip(("ada", "bob", "eve"), users, strict=True))

    def run(self, user, command, host="gpu1"):
        """Both in the command and in its output, the users have their short names."""
        for name, real in self.users.items():
            command = re.sub(rf"\b{name}\b", real.pw_name, command)
        result = self.network.run(self.users[user].pw_name, host, f"exec 2>&1\n{command}")
        for name, real in self.users.items():
            result.stdout = result.stdout.replace(real.pw_name, name)
        return result

    def out(self, *arguments, **host):
        result = self.run(*arguments, **host)
        assert result.returncode == 0, result.stdout
        return result.stdout

    def python(self, user, program):
        return self.run(user, f"python -c {shlex.quote(program)}").stdout

    def submit(self, user, words):
        return json.loads(self.out(user, f"ccs submit --json {words} 2>/dev/null"))["id"]

    def show(self, id):
        return json.loads(self.out("ada", f"ccs show --json {id}"))

    def until(self, id, state):
        return wait_for(lambda: (it := self.show(id))["state"] == state and it, 90)

    def file(self, user, name):
        return Path(self.users[user].pw_dir, name)


@pytest.fixture
def lab(tmp_path, public_bin, unix_users):
    need(all(map(shutil.which, ("ip", "unshare", "nsenter"))), "ip, unshare and nsenter")
    need(can_be_made(), "root, and a kernel with namespaces and bridges")
    with contextlib.ExitStack() as stack:
        public = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ccs-lab-")))
        public.chmod(0o755)
        users = [stack.enter_context(unix_user(f"lab{os.getpid()}{it}", public)) for it in "abe"]
        network = stack.enter_context(
            contextlib.closing(Network(tmp_path, ("gpu1", "gpu2"), public_bin))
        )
        network.env |= (driver := Driver(public / "driver", gpus=2)).environment
        for host in network.addresses:
            network.switch_on(host)
        yield Lab(network, users, driver)
        for log in sorted(public.glob("*/.local/state/ccs/*/logs/*.log")):
            print(f"--- {log}\n{log.read_text()[-2000:]}")  # pytest shows this after a failure.
        for user in users:
            shutil.rmtree(f"/tmp/ccs-{user.pw_uid}", ignore_errors=True)


def test_the_guide_leads_two_users_to_one_gpu_and_their_jobs_outlast_a_reboot(lab):
    invitations = [""]

    def type_in(step):
        result = lab.run(
            step.user, step.command.replace("CCS_INVITATION=…", invitations[-1]), step.host
        )
        invitations.extend(re.findall(r"^CCS_INVITATION=\S+", result.stdout, re.M))
        return result

    Reader(page("docs/lab.md"), type_in).follow_all()
    assert [lab.show(id)["state"] for id in (2, 3)] == ["running"] * 2  # The restart spared them.
    assert "part=0.5 10240" in lab.out(
        "bob", "ccs exec --job 3 -- sh -c 'echo part=$CCS_GPU_FRACTION $CCS_GPU_MEMORY'"
    )
    assert [
        it["id"]
        for it in json.loads(lab.out("eve", "ccs top --json"))
        if it["cpus_used"] is not None
    ] == [2, 3, 4]
    lab.out("bob", "ccs cancel 3 4")
    both = lab.out(
        "bob",
        "ccs run -N2 -n2 -- ccs exec -- sh -c 'echo $(whoami)@$(hostname)'",
    )
    assert {"bob@gpu1", "bob@gpu2"} <= set(both.split())
    assert "`ccs up` on that host" in lab.run("eve", "ccs run --on gpu2 -- true").stdout

    running = lab.submit("bob", "--on gpu1 -- sleep 1h")
    waiting = lab.submit("bob", "--on gpu1 --gpus 1 -- touch after-the-reboot")
    lab.until(running, "running")
    lab.network.switch_off("gpu1")
    lab.network.switch_on("gpu1")
    assert "that ada shares is not running" in lab.run("bob", "ccs ls").stdout
    lab.out("ada", "ccs up")
    assert lab.until(running, "failed")["failure"] == "node-lost"
    lab.until(waiting, "held")
    assert "waits for the agent of bob" in lab.out("ada", f"ccs why {waiting}")
    lab.out("bob", f"ccs wait {waiting}")
    assert lab.file("bob", "after-the-reboot").owner() == lab.users["bob"].pw_name

    lab.driver.set(0, error=GPU_IS_LOST)
    wait_for(lambda: re.search(r"^gpu\[?1.*GPU 0 is lost", lab.out("bob", "ccs nodes"), re.M))
    assert lab.out("bob", "ccs run -q --on gpu1 --gpus 1 -- printenv CUDA_VISIBLE_DEVICES") == "1\n"
    blocked = lab.submit("bob", "--on gpu1 --gpus 2 -- true")
    assert "GPU 0 of gpu1 is lost" in lab.out("bob", f"ccs why {blocked}")


def test_a_colleagues_wrapped_mpi_programs_form_one_world_across_the_servers(lab):
    programs.build(lab.file("bob", ""))
    lab.out("ada", "ccs up --shared --address gpu1")
    [invitation] = re.findall(r"^CCS_INVITATION=\S+", lab.out("ada", "ccs admin invite"), re.M)
    lab.out("ada", f"{invitation} ccs agent join", host="gpu2")
    lab.out("bob", "ccs up && ccs slurm install bin")
    lab.out("bob", "ccs up", host="gpu2")
    for mpi in programs.MPIS:
        said = lab.out("bob", f"bin/srun -Q -N2 -n2 sh -c 'echo $(./{mpi}) $(hostname)'")
        assert sorted(said.splitlines()) == ["0/2 1 1 gpu1", "1/2 1 1 gpu2"]
    assert lab.run("bob", "bin/srun -N2 -n2 ./openmpi abort").returncode == 7


AS_THE_OWNER = """
import ccs, grpc, os
from ccs.client.tasks import Task
from ccs.config.home import Home
from ccs.rpc.v1 import island_pb2 as api
from ccs.rpc.v1.island_pb2_grpc import IslandServiceStub

client = ccs.Client(user="bob")  # On the island's own socket, its owner may act for anybody.
stub = IslandServiceStub(grpc.insecure_channel(Home.locate().address("access")))
as_bob = [("ccs-user", "bob")]

def attempt(name, action):
    try:
        print(name, "gave", repr(action()))
    except ccs.CcsError as error:
        print(name, "was refused:", error)

def step():
    with client.tasks.launch({shell}, ["touch", "stepped"], [Task("gpu1")]) as tasks:
        return list(tasks)

def copy(change):
    found = stub.GetRecord(api.GetRecordRequest(target=api.Target(id={done})), metadata=as_bob)
    change(found.command)
    submit = api.SubmitRequest(terms=found.record.terms, command=found.command)
    return client.wait(stub.Submit(submit, metadata=as_bob).record.id).reason

attempt("submit", lambda: client.submit(["touch", "submitted"], chdir="/tmp"))
attempt("retry", lambda: client.wait(client.retry({done})).reason)
attempt("copy", lambda: copy(lambda command: command.wrapper.extend([b"touch", b"wrapped"])))
attempt("change", lambda: copy(lambda command: setattr(command.sealed, "ticket", "0" * 32)))
attempt("step", step)
attempt("input", lambda: client.write_input({shell}, [b"touch typed\\n"]))
attempt("output", lambda: b"".join(client.output({done})))
"""


def test_neither_the_owner_nor_a_colleague_can_run_code_as_a_user_or_read_what_is_private(lab):
    lab.out("ada", "ccs up --shared")
    done = lab.submit("bob", f"--env KEY={SECRET} -- sh -c 'echo $KEY | tee -a runs'")
    lab.out("bob", f"ccs wait {done}")
    assert lab.out("bob", f"ccs logs {done}") == f"{SECRET}\n"
    assert "tee -a runs" in lab.out("bob", f"ccs show {done}")
    assert lab.out("bob", f"echo {SECRET} | ccs run -q -- cat") == f"{SECRET}\n"
    attached = "import ccs; print(ccs.Client().submit(['sh'], attached=True).id)"
    lab.until(shell := int(lab.python("bob", attached)), "running")

    said = lab.python("ada", AS_THE_OWNER.format(shell=shell, done=done))
    told = dict(line.split(" ", 1) for line in said.splitlines())
    assert "only a user's own `ccs`" in told["submit"], said
    assert "has run already" in told["retry"]
    assert "has run already" in told["copy"]
    assert "not sealed" in told["change"]
    assert "not sealed" in told["step"]
    assert told["output"].startswith("gave b")
    assert SECRET not in said
    assert lab.run("eve", f"ccs logs {done}").returncode == 3
    assert lab.run("eve", f"ccs exec --job {shell} -- touch stepped").returncode
    assert "who shares this island" in lab.run("bob", "ccs map --range 1-2 -- true").stdout
    for user in "ada", "eve":
        assert (
            lab.run(user, f"grep -rsl {SECRET} ~ada ~eve /tmp/ccs-$(id -u) /proc/*/environ").stdout
            == ""
        )

    typed = f"import ccs; ccs.Client().write_input({shell}, [b'touch own\\n'])"
    assert lab.python("bob", typed) == ""
    lab.until(shell, "completed")
    assert lab.file("bob", "own").exists()
    assert not any(lab.file("bob", it).exists() for it in ("stepped", "typed", "wrapped"))
    assert lab.file("bob", "runs").read_text() == f"{SECRET}\n"
    lab.out("bob", f"ccs retry {done} && ccs wait {lab.show(shell)['id'] + 4}")
    assert lab.file("bob", "runs").read_text() == f"{SECRET}\n" * 2

    # Another user's island cannot take the place of Ada's, even while that is down.
    lab.out("ada", "ccs down --keep")
    lab.out("eve", "CCS_HOME=~/own ccs up --shared")
    assert "that ada shares is not running" in lab.run("bob", "ccs run -- true").stdout
    lab.out("ada", "ccs up")
    assert lab.out("bob", "ccs run -q -- whoami") == "bob\n"
    newcomer = lab.run("bob", "XDG_STATE_HOME=~/new ccs run -- true")
    assert "ada and eve each share an island" in newcomer.stdout

    held = lab.submit("bob", "--hold -t 1m -- true")
    assert "only at the submit" in lab.run("bob", f"ccs alter {held} --restartable").stdout
    assert "work of bob would fail" in lab.run("ada", "ccs up --no-shared").stdout
    lab.out("bob", f"ccs cancel {held}")
    lab.out("ada", "ccs up --no-shared")
    assert lab.show(done)["state"] == "completed"
    assert "that ada shares is not running" in lab.run("bob", "ccs ls").stdout


def test_results_wait_for_an_absent_agent_and_a_gpu_that_was_lost_at_the_start_comes_back(lab):
    lab.driver.set(1, error=GPU_IS_LOST)
    lab.out("ada", "ccs up --shared")
    lab.out("eve", "ccs ls; test ! -e ~/.local/state/ccs/*shared-by*/view.json")
    job = lab.submit("bob", "-- sh -c 'touch began; until [ -e go ]; do sleep 0.1; done'")
    wait_for(lab.file("bob", "began").exists)
    assert "Your agent is down" in lab.out("bob", "ccs down --keep; touch go")
    # The node gives this one up for the same absence, so by then it has looked at the other too.
    second = lab.submit("eve", f"--after {(first := lab.submit('ada', '--hold -- true'))} -- true")
    lab.out("eve", "ccs down --keep")
    lab.out("ada", f"ccs release {first}")
    lab.until(second, "held")
    lab.out("bob", f"ccs wait {job}")

    assert "GPU 1 is lost" in lab.out("bob", "ccs nodes")
    lab.driver.set(1, error=0)
    wait_for(lambda: "lost" not in lab.out("bob", "ccs nodes"))
    assert lab.out("bob", "ccs run -q --gpus 2 -- printenv CUDA_VISIBLE_DEVICES") == "0,1\n"
