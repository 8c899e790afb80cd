"""ccs on a current Linux: a guest with systemd, logind and only version 2 of cgroups.

Each start of Python takes seconds there, and one of the head half a minute. So all tests share
one guest, and those that restart or stop the head come last, so that none waits for it.

The node `guest` runs in the head's unit, and the node `second` in the agent's.
"""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from tests.guest import disk, kernel
from tests.guest.machine import QEMU, Guest
from tests.needs import need

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1100)]

UNITS = {"guest": "ccs-head", "second": "ccs-second"}
ALL_SHARED_OBJECTS = "file semaphore segment sysv-semaphore"
PAUSE = "sh /opt/tests/pause.sh"
SHARE_MEMORY = f"{disk.PYTHON} /opt/tests/shared_memory.py"
LINGER = "/var/lib/systemd/linger"


@pytest.fixture(scope="module")
def booted(tmp_path_factory) -> Iterator[Guest]:
    need(os.geteuid() == 0 and platform.machine() == "x86_64", "root on x86-64, to build a guest")
    for program in (QEMU, "busybox", "loginctl", "pkaction", disk.PYTHON):
        need(shutil.which(program), f"{program}, which .ci/packages installs")
    need(kernel.UNPACKED.exists(), "Debian's kernel, which .ci/kernel unpacks")
    directory = tmp_path_factory.mktemp("guest")
    umask = os.umask(0o022)
    try:
        disk.make_tree(root := directory / "root")
        apart = ["unshare", "--mount", "--net", "--uts", "--pid", "--kill-child"]
        subprocess.run([*apart, "sh", "opt/tests/found.sh"], cwd=root, check=True)
        install_units(root)
    finally:
        os.umask(umask)
    guest = Guest(directory, root)
    try:
        guest.wait_for_boot()
        yield guest
    finally:
        guest.switch_off()
        shutil.rmtree(root)
        (directory / "disk").unlink()


def install_units(root: Path) -> None:
    """The two units exclude each other, so the agent's gets another name, and a home of its own."""
    ours, units = disk.CHECKOUT / "config/systemd", root / "etc/systemd/system"
    shutil.copy(ours / "ccs-head.service", units)
    shutil.copy(ours / "ccs-agent.service", units / "ccs-second.service")
    (drop_ins := units / "ccs-second.service.d").mkdir()
    (drop_ins / "home.conf").write_text("[Service]\nEnvironment=CCS_HOME=/var/lib/second\n")
    for unit in UNITS.values():
        disk.enable(root, f"{unit}.service")


@pytest.fixture
def guest(booted: Guest) -> Iterator[Guest]:
    wait_for_head(booted)
    yield booted
    print(booted.console())  # pytest shows this if the test has failed.
    print(booted.run("tail -n 20 /var/lib/*/logs/*.log"))


def wait_for_head(guest: Guest) -> None:
    """Wait until `ccs up` in the unit has said that the island is up."""
    scope = "ccs-head-$(systemctl show -P InvocationID ccs-head).scope"
    log = f"journalctl --follow --lines all --identifier ccs-head --unit {scope}"
    guest.run(f"grep -qm1 'The island lab is up' <({log}); kill $!")


def in_a_login(guest: Guest, user: str, script: str = "true") -> str:
    """Log in, run a script, and log out."""
    output = guest.run(f"runuser -l {user} -c {shlex.quote(f'set -e; {script}')}")
    wait_until_logged_out(guest, user)
    return output


def wait_until_logged_out(guest: Guest, user: str) -> None:
    """Wait until logind keeps the user, or has cleared up and forgotten the user."""
    guest.wait_until(f"[[ $(loginctl show-user -P State {user} 2>/dev/null) =~ ^(lingering)?$ ]]")


def as_alice(guest: Guest, expression: str) -> Any:
    """Evaluate an expression with alice's `client`, which belongs to no login."""
    ask = f"echo {shlex.quote(expression)} >question; cat answer"
    answer = guest.run(f"systemctl start client; cd ~alice; {ask}")
    assert not answer.startswith("Traceback"), answer
    return json.loads(answer)


def submit(guest: Guest, script: str, on: str = "guest", **options: object) -> int:
    options = {"on": on, "cpus": 1, "mem": "50M", "output": "output"} | options
    return as_alice(guest, f"client.submit({['sh', '-c', script]}, **{options}).id")


def ended(guest: Guest, job: int) -> dict[str, Any]:
    return as_alice(guest, f"client.wait({job})")


def wait_until_paused(guest: Guest, *names: str) -> None:
    guest.wait_until(" && ".join(f"[[ -p /tmp/{name} ]]" for name in names))


def resume(guest: Guest, name: str) -> None:
    guest.run(f"echo | timeout 60 dd of=/tmp/{name} conv=nocreat status=none")


def test_another_users_job_is_held_to_its_cgroup_and_its_cpu(guest):
    ended(guest, submit(guest, "id -un; cat /proc/self/cgroup; taskset -c 0,1 nproc"))
    user, cgroup, cpus = guest.run("cat ~alice/output").split()
    assert (user, cpus) == ("alice", "1")
    assert re.fullmatch(r"0::/system.slice/ccs-head-\w+\.scope/ccs-job-.+", cgroup)
    assert guest.run("taskset -c 0,1 nproc") == "2"


@pytest.mark.parametrize("node", UNITS)
def test_the_memory_limit_kills_a_hog_and_the_record_says_so(guest, node):
    record = ended(guest, submit(guest, "tail /dev/zero", node, mem="20M"))
    assert (record["state"], record["failure"]) == ("failed", "memory")
    assert f"ran out of its 20 MiB of memory on {node}" in record["reason"]


def restart(guest: Guest, unit: str) -> str:
    """Restart a unit, wait until its new scope has begun, and return the old scope's cgroup."""
    cgroup = f"cut -d/ -f3 /proc/$(systemctl show -P MainPID {unit})/cgroup"
    old = guest.run(cgroup)
    guest.run(f"systemctl restart {unit}")
    guest.wait_until(f"[[ $({cgroup}) == *.scope && $({cgroup}) != {old} ]]")
    return f"/sys/fs/cgroup/system.slice/{old}"


def test_a_restarted_agent_adopts_its_job_and_the_old_scope_ends_with_the_job(guest):
    job = submit(guest, f"{PAUSE} adopted", "second")
    wait_until_paused(guest, "adopted")
    old_scope = restart(guest, "ccs-second")
    resume(guest, "adopted")
    assert ended(guest, job)["state"] == "completed"
    guest.wait_until(f"[[ ! -d {old_scope} ]]")


def test_a_jobs_shared_memory_outlives_its_users_logout(guest):
    job = submit(guest, f"{SHARE_MEMORY} loader")
    wait_until_paused(guest, "loader")
    in_a_login(guest, "alice")
    resume(guest, "loader")
    ended(guest, job)
    assert guest.run("cat ~alice/output") == ALL_SHARED_OBJECTS

    # Without a job, logind deletes them.
    assert "loader" in guest.run("ls /dev/shm")
    in_a_login(guest, "alice")
    assert "alice" not in guest.run("ls -l /dev/shm; ipcs")


def with_linger(guest: Guest, code: str) -> str:
    """Run Python code in which `a` and `b` are the shares of two jobs in alice's lingering."""
    start = "import os; from ccs.agent.linux.linger import *; a, b = map(Linger, ['alice'] * 2)"
    return guest.run(f"/opt/ccs/bin/python -uc {shlex.quote(f'{start}; {code}')}")


def test_a_user_lingers_until_the_last_job_ends_or_for_good_if_the_user_asks(guest):
    look = f"print(os.listdir('{LINGER}'))"
    both = f"a.hold(1000); b.hold(1000); a.release(); {look}; b.release(); {look}"
    asked = f"a.hold(1000); os.system('loginctl enable-linger alice'); a.release(); {look}"
    assert with_linger(guest, f"{both}; {asked}").split() == ["['alice']", "[]", "['alice']"]
    guest.run("loginctl disable-linger alice")
    in_a_login(guest, "alice")


def test_a_job_that_starts_during_a_logout_keeps_its_shared_memory(guest):
    slow = f"systemd-run --user -q -r -p 'ExecStop={PAUSE} stopping' true"
    guest.run(f"runuser -l alice -c {shlex.quote(slow)}")
    wait_until_paused(guest, "stopping")
    with_linger(guest, "a.hold(1000)")
    guest.run("runuser -u alice touch /dev/shm/late")
    resume(guest, "stopping")
    wait_until_logged_out(guest, "alice")
    assert guest.run("ls /dev/shm") == "late"
    with_linger(guest, "a.release()")
    in_a_login(guest, "alice")


def cgroup_of_a_daemon(guest: Guest, user: str) -> str:
    code = (
        "import subprocess; from ccs.admin.logout import outlive_logout; "
        "subprocess.run([*outlive_logout('test'), 'cat', '/proc/self/cgroup'])"
    )
    return in_a_login(guest, user, f'/opt/ccs/bin/python -c "{code}"')


def test_a_daemon_that_root_starts_from_a_login_gets_a_scope_of_the_system(guest):
    assert cgroup_of_a_daemon(guest, "root").startswith("0::/system.slice/ccs-test-")


def test_a_daemon_stays_in_its_login_if_its_user_may_not_linger(guest):
    guest.run("systemctl mask -q --runtime --now polkit")
    try:
        assert "/session-" in cgroup_of_a_daemon(guest, "alice")
    finally:
        guest.run("systemctl unmask -q --runtime polkit")


def test_after_a_reboot_the_plan_is_whole_and_running_jobs_are_lost_or_run_again(guest):
    lost = submit(guest, f"exec {PAUSE} lost")
    once = f"test -e once || {{ touch once; {PAUSE} again; }}"
    again = submit(guest, once, "second", requeue=1, output="again")
    booked = as_alice(guest, "client.reserve(cpus=1, time='1h', at='tomorrow 9am')")
    wait_until_paused(guest, "lost", "again")
    # A shutdown signals a scope's processes in any order. This makes a job get its signal first.
    job_first = (
        f"pkill -xf '{PAUSE} lost'; "
        f"while [ -d /var/spool/ccs/ccs-job-{lost}.* ]; do sleep 0.2; done"
    )
    guest.run(
        f"echo {shlex.quote(job_first)} >/run/first; cd /sys/fs/cgroup/system.slice\n"
        'systemd-run -q -r -p "After=ccs-head.service $(echo ccs-head-*.scope)" '
        '-p "ExecStop=sh /run/first" true'
    )

    guest.reboot()
    wait_for_head(guest)
    record = ended(guest, lost)
    assert (record["state"], record["failure"]) == ("failed", "node-lost")
    assert "shut down" in record["reason"]
    record = ended(guest, again)
    assert (record["state"], record["attempt"]) == ("completed", 2), record
    assert as_alice(guest, "client.list()") == [booked]
    assert guest.run(f"ls {LINGER}") == ""


def test_a_restart_of_the_head_ends_its_daemons_and_leaves_its_job_running(guest):
    submit(guest, f"{PAUSE} survivor; {PAUSE} resumed")
    wait_until_paused(guest, "survivor")
    old_scope = restart(guest, "ccs-head")
    left = guest.run(f"ps -o args= -p $(paste -sd, {old_scope}/ccs-daemons/cgroup.procs)")
    assert not re.search("ccs.managers|--joined", left)
    resume(guest, "survivor")
    wait_until_paused(guest, "resumed")


def test_an_island_without_root_limits_its_jobs_and_outlives_a_logout(booted):
    guest = booted
    # On a slow machine, even the cluster's idle daemons would leave too little CPU for this one.
    guest.run("systemctl stop ccs-head ccs-second")
    limit = "/sys/fs/cgroup$(cut -d: -f3 /proc/self/cgroup)/memory.max"
    job = f"cat /proc/self/cgroup {limit}; {SHARE_MEMORY} own"
    start = f"export CCS_HOME=~/island; ccs up; ccs submit --mem 50M --output out -- sh -c '{job}'"
    in_a_login(guest, "bob", f"{start}; until [ -p /tmp/own ]; do sleep 0.5; done")
    assert guest.run("pgrep -cu bob -f ccs.managers || true") == "4"
    resume(guest, "own")
    guest.wait_until("! pgrep -u bob -f shared_memory.py")
    cgroup, limit, kept = guest.run("cat ~bob/out").splitlines()
    assert re.search(r"/user@1001.service/.*ccs-island-\w+\.scope/ccs-job-", cgroup)
    assert (int(limit), kept) == (50 * 2**20, ALL_SHARED_OBJECTS)
