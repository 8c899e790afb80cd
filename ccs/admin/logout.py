"""Lets a daemon that is started from a login outlive that login.

systemd may kill a login's processes at its end. After a user's last logout it also stops the user's
own systemd with all that runs below it, and deletes the user's shared memory. So the user must
*linger*, and the daemon must run in a scope of its own, where it can also make cgroups for jobs.
"""

import os
import re
import time
from pathlib import Path

from ccs.agent.linux import linger, processes, systemd
from ccs.config.current_user import own_name

_USER_MANAGER_SECONDS = 90


def outlive_logout(name: str) -> list[str]:
    """Prepare for a daemon that outlives this login. Return the words to put before its command.

    They keep the daemon's pid, environment and descriptors, and `name` goes into its scope's name.
    There are none if they are not needed, or if systemd refuses, which `ccs doctor` then reports.
    Without root, this turns lingering on for good.
    """
    cgroup = cgroup_of(os.getpid())
    if not cgroup.startswith("/user.slice/") or processes.is_of_a_job(os.getpid()):
        return []  # A service, a container or a job decides how long its processes live.
    # Below a user's systemd that does not linger, the daemon would be less safe than it is here.
    if (uid := os.geteuid()) and not _start_lingering(uid):
        return []
    if not _is_in_a_login(cgroup) or not systemd.call(*_in_new_scope(uid, name), "true")[0]:
        return []
    return _in_new_scope(uid, name)


def cgroup_of(pid: int) -> str:
    """Return the cgroup in which systemd keeps that process, or "" if there is none."""
    try:
        lines = Path(f"/proc/{pid}/cgroup").read_text(errors="replace")
    except OSError:
        return ""
    found = re.search(r"^(?:\d+:name=systemd|0:):(.*)", lines, re.MULTILINE)
    return found[1] if found else ""


def _is_in_a_login(cgroup: str) -> bool:
    """Whether the cgroup is a session's or a terminal's, and no unit that was made on purpose."""
    units = [name for name in cgroup.split("/") if name.endswith((".scope", ".service"))]
    if not units or units[-1].startswith(("ccs", "run-")):
        return False
    return units[-1].endswith(".scope")


def _start_lingering(uid: int) -> bool:
    """Return whether the user lingers. The user's systemd has then started, if it can."""
    if not linger.lingers(own_name()):
        systemd.call("loginctl", "--no-ask-password", "enable-linger", str(uid))
        if not linger.lingers(own_name()):
            return False
    give_up = time.monotonic() + _USER_MANAGER_SECONDS
    pending_job = ("systemctl", "show", "--property=Job", "--value", f"user@{uid}.service")
    while systemd.call(*pending_job)[1] and time.monotonic() < give_up:
        time.sleep(0.1)
    return True


def _in_new_scope(uid: int, name: str) -> list[str]:
    """Each start needs a new name, since the last scope stays until its jobs have ended."""
    unit = f"ccs-{name}-{os.urandom(4).hex()}"
    words = ["systemd-run", "--quiet", "--scope", "--collect", f"--unit={unit}"]
    words += ["--property=Delegate=yes", "--property=TasksMax=infinity"]
    if not uid:
        return [*words, "--"]
    # After `su` or `sudo`, these variables are missing or are another user's.
    own_bus = ["env", "-u", "DBUS_SESSION_BUS_ADDRESS", f"XDG_RUNTIME_DIR=/run/user/{uid}"]
    return [*own_bus, *words, "--user", "--"]
