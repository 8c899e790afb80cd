"""What a job is held to, and what is measured of it."""

import fcntl
import os
import signal
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from ccs.admin.doctor import isolation_findings
from ccs.agent.linux import cgroup_setup
from ccs.agent.linux.cgroup import Cgroup, Hierarchy, Limits
from ccs.agent.node.cleanup import sweep_cgroups
from ccs.client.tasks import Inspection
from ccs.model.isolation import Isolation
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.v1.island_pb2 import Target
from ccs.rpc.v1.tasks_pb2 import InspectNodesRequest, RunTasksRequest, StepTask
from tests.agent.rig import Rig, is_alive, until
from tests.needs import need

# 60 MiB for a second, of which 0.3 s are work, after 150 MiB have passed through the page cache.
WORK = """
import time
with open("big", "wb") as file:
    for _ in range(150):
        file.write(bytes(2**20))
held = b"x" * 60 * 2**20
while time.process_time() < 0.3:
    pass
print(time.process_time())
"""


@pytest.fixture(scope="module")
def rig(tmp_path_factory):
    need(os.geteuid() == 0 and not cgroup_setup.discover().unenforced, "root, and cgroups")
    with Rig(tmp_path_factory.mktemp("rig")) as rig:
        yield rig.start_agents()


def seat(memory_mib=0):
    return [pb.Seat(node="n1", tasks=1, cores=[0], memory_mib=memory_mib)]


def python(code):
    return [os.fsencode(sys.executable), b"-S", b"-c", code.encode()]


def test_a_job_killed_for_memory_says_so_even_if_its_script_goes_on(rig):
    finish, output = rig.run('"$@"; true', arguments=python("b'x' * 10**8"), seats=seat(40))
    assert (finish.exit_code, finish.failure) == (0, "memory")
    assert finish.reason == "it ran out of its 40 MiB of memory on n1; ask for more with --mem"
    assert output.endswith(f"ccs: {finish.reason}\n".encode())
    assert finish.peak_memory_mib == 40


def test_a_job_cannot_leave_its_cpus(rig):
    code = "import os; os.sched_setaffinity(0, range(1024)); print(*os.sched_getaffinity(0))"
    assert int(rig.run(arguments=python(code))[1]) == min(os.sched_getaffinity(0))


@pytest.mark.slow
def test_a_job_has_only_so_many_processes(rig, new_rig):
    rig = new_rig(isolation=Isolation(processes_per_cpu=16)).start_agents()
    _, output = rig.run("for n in $(seq 50); do sleep 600 & echo $n; done 2>&-")
    assert output.split()[-1] == b"15"


def test_a_job_lies_below_its_agent_and_leaves_nothing_though_it_hides(rig):
    hide = "prlimit --locks=5 setsid sh -c 'echo $$; exec sleep 600' & echo $PPID; wait"
    order = rig.start(hide, seats=seat(100))
    until(lambda: len(rig.output(order).split()) == 2)
    shepherd, hidden = sorted(rig.pids(order, 2), key=lambda pid: "shepherd" not in name_of(pid))
    own = {line.rpartition("/")[2] for line in Path(f"/proc/{hidden}/cgroup").read_text().split()}
    (label,) = (name for name in own if name.startswith("ccs-job-"))
    places = [Path(each.parent, label) for each in cgroup_setup.own_cgroups()]
    assert any(place.exists() for place in places)
    os.kill(shepherd, 9)
    assert rig.finish(order).outcome == pb.OUTCOME_LOST
    assert not is_alive(hidden)
    assert not any(place.exists() for place in places)


@pytest.mark.parametrize("memory_mib", [100, 1000])
def test_a_jobs_cgroup_has_its_step_shepherds_and_tasks_and_not_its_shepherd(rig, memory_mib):
    order = rig.start("echo $$ $PPID; echo; exec sleep 600", seats=seat(memory_mib), grace=0)
    command, shepherd = rig.pids(order, 2)
    step = RunTasksRequest(
        target=Target(id=order.attempt.id),
        key="12345678",
        attempt=1,
        arguments=[b"sh", b"-c", b"echo $$ $PPID; exec sleep 600"],
        tasks=[StepTask(node="n1")],
    )
    call = pb.Call(node="n1", follow=pb.Follow(step=step, ranks=[0], wait=True))
    task, step_shepherd = until(lambda: rig.stub.Relay(call).followed.events)[0].stdout.split()
    assert "ccs-job-" in cgroups_of(command)
    assert cgroups_of(task) == cgroups_of(step_shepherd) == cgroups_of(command)
    assert cgroups_of(shepherd) == cgroups_of(rig.agent.pid)

    if memory_mib == 100:  # A step shepherd that hangs must not keep the job.
        os.kill(int(step_shepherd), signal.SIGSTOP)
    rig.apply(stops=[order.attempt])
    assert rig.finish(order).unfit == {}
    assert not is_alive(int(step_shepherd))


def cgroups_of(pid):
    return Path(f"/proc/{int(pid)}/cgroup").read_text()


def name_of(pid):
    return Path(f"/proc/{pid}/comm").read_text()


def check_measures(rig):
    finish, output = rig.run(arguments=python(WORK), seats=seat(1000))
    (rig.work / "big").unlink()
    assert 0 <= finish.cpu_time_ms - 1000 * float(output) + 20 < 250
    assert 60 <= finish.peak_memory_mib < 90


def test_cpu_time_and_peak_memory_are_measured_without_cached_files(rig):
    check_measures(rig)


def test_without_cgroups_use_is_measured_too_and_doctor_says_what_is_not_enforced(new_rig):
    rig = new_rig(isolation=Isolation(cgroups=False)).start_agents()
    check_measures(rig)
    found = rig.stub.Relay(pb.Call(node="n1", inspect=InspectNodesRequest())).inspection
    findings = isolation_findings([Inspection("n1", dict(found.unenforced), (1,))])
    assert [finding.text for finding in findings if finding.level == "warning"] == [
        "Jobs on n1 are not held to their CPUs, memory and processes: "
        "the config has turned cgroups off.",
        "Jobs on n1 are not held to their GPUs: the driver does not know the declared ones.",
        "GPU 1 of n1 is lost or in use outside ccs.",
    ]


@pytest.mark.parametrize("version", [1, 2])
def test_a_job_can_open_only_its_own_devices(tmp_path, version):
    need(os.geteuid() == 0, "root")
    own = (h for h in cgroup_setup.own_cgroups() if h.version == version)
    hierarchy = next((h for h in own if "devices" in h.controllers), None)
    need(hierarchy, f"cgroups of version {version}")
    hierarchy = cgroup_setup.claim(hierarchy, frozenset({"devices", "cpuacct"}))
    zero, full = (os.stat(f"/dev/{name}").st_rdev for name in ("zero", "full"))
    for file, device in (("ours", zero), ("theirs", full)):
        os.mknod(tmp_path / file, stat.S_IFCHR | 0o666, device)
    name = f"ccs-job-test-{os.getpid()}"
    cgroup = Cgroup([hierarchy], name, Limits(denied_devices=[full]))
    cgroup.create()
    try:
        join = f"echo 0 >{hierarchy.parent}/{name}/cgroup.procs"
        script = f"{join}; head -c1 ours && ! head -c1 theirs; echo $?; exec sleep 600"
        with subprocess.Popen(["sh", "-c", script], cwd=tmp_path, stdout=subprocess.PIPE) as job:
            said = job.stdout.readline()
            cgroup.kill()
        assert (said, job.returncode) == (b"\x000\n", -9)
        assert version == 1 or cgroup.cpu_time_ms is not None
    finally:
        cgroup.remove()


def test_version_2_gets_its_limits_in_its_own_files(tmp_path, monkeypatch):
    """On plain files, since a hybrid machine's version 2 has none of these controllers."""
    group = tmp_path / "job"
    expected = {"cpuset.cpus": "2,3", "memory.max": "5242880", "memory.swap.max": "0"}
    expected["pids.max"] = "7"
    group.mkdir()
    for file in expected:
        (group / file).touch()
    (group / "memory.events").write_text("low 0\nhigh 0\nmax 9\noom 1\noom_kill 1\n")
    (group / "memory.stat").write_text("anon 100\nfile 5000\nshmem 20\n")
    monkeypatch.setattr(os, "mkdir", lambda path: None)
    hierarchy = Hierarchy(str(tmp_path), 2, frozenset({"cpuset", "memory", "pids"}))
    cgroup = Cgroup([hierarchy], "job", Limits([2, 3], 5, 7))
    cgroup.create()
    assert {file: (group / file).read_text() for file in expected} == expected
    assert (cgroup.killed_for_memory, cgroup.memory_bytes) == (True, 120)
    assert (cgroup.has_hit_memory_limit, cgroup.peak_bytes) == (True, None)
    (group / "memory.events").write_text("max 9\noom 0\noom_kill 1\n")  # The node ran out.
    assert (cgroup.killed_for_memory, cgroup.has_hit_memory_limit) == (True, False)
    (group / "cgroup.procs").write_text("0\n7\n")
    assert cgroup.members() == [7]


def test_only_cgroups_that_no_shepherd_holds_or_has_just_made_are_swept(tmp_path):
    for name in ("ccs-job-left", "ccs-job-held", "ccs-job-new", "foreign"):
        (tmp_path / name).mkdir()
        if name != "ccs-job-new":
            os.utime(tmp_path / name, (0, 0))
    held = os.open(tmp_path / "ccs-job-held", os.O_RDONLY)
    fcntl.flock(held, fcntl.LOCK_SH)
    sweep_cgroups([Hierarchy(str(tmp_path), 2, frozenset())])
    os.close(held)
    assert sorted(os.listdir(tmp_path)) == ["ccs-job-held", "ccs-job-new", "foreign"]
