"""What `ccs doctor` looks at. Each check yields findings, and each trouble comes with its fix."""

import os
import platform
import re
import shlex
import shutil
import sqlite3
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ccs import kernel
from ccs.admin import active_config, daemons
from ccs.admin.logout import cgroup_of
from ccs.agent.linux import linger
from ccs.client.client import Client
from ccs.client.tasks import Inspection
from ccs.config.current_user import own_name
from ccs.config.gpus import detect_gpus
from ccs.config.home import Home
from ccs.config.locks import holder, holders
from ccs.model.errors import CcsError
from ccs.model.hosts import fold_hosts
from ccs.model.machine import AgentKind, Node
from ccs.model.notation import count, format_size, listing

_LOW_DISK_MIB = 200
_CALL_SECONDS = 5
_RESOURCES = {"cpus": "CPUs", "memory": "memory", "processes": "processes", "gpus": "GPUs"}
_AS_DECLARED = "Fine for a rehearsal. Otherwise declare only what is there."


@dataclass(frozen=True, slots=True)
class Finding:
    topic: str
    level: Literal["ok", "warning", "problem"]
    text: str
    fix: str | None = None


def examine(home: Home) -> list[Finding]:
    """Run all checks. Nothing is started or stopped."""
    python = Finding("python", "ok", f"{platform.python_version()}, {sys.executable}")
    findings = [python, _kernel()]
    if sys.platform != "linux":
        fix = "Run it in a Linux machine or container. `ccs simulate` works here."
        return [*findings, Finding("system", "problem", "An island needs Linux.", fix)]
    checks = {"home": _home, "config": _config, "root": _root, "island": _daemons, "nodes": _nodes}
    checks["accounts"] = _accounts
    for topic, check in checks.items():
        try:
            findings += check(home)
        except CcsError as error:  # The error's message includes the fix.
            findings.append(Finding(topic, "problem", " ".join(str(error).splitlines())))
    return findings


def _kernel() -> Finding:
    if kernel.built():
        return Finding("planner", "ok", "compiled")
    if kernel.is_declined():
        return Finding("planner", "ok", "not compiled, as CCS_KERNEL says")
    fix = "Install a C compiler and Python's headers (gcc, python3-dev), and then ccs again."
    return Finding("planner", "ok", "not compiled, so a deep backlog is slower to plan.", fix)


def _home(home: Home) -> Iterator[Finding]:
    home.prepare()
    free = shutil.disk_usage(home.path).free // 2**20
    move = "Run `ccs down`, and set CCS_HOME to a directory on a local disk with room."
    if free < _LOW_DISK_MIB:
        yield Finding("home", "warning", f"{home.path} has only {format_size(free)} free.", move)
    elif home.on_network_filesystem:
        text = f"{home.path} is on a network file system: safe from this host, but slower."
        yield Finding("home", "warning", text, move)
    else:
        yield Finding("home", "ok", f"{home.path}, on a local disk with {format_size(free)} free")
    yield _sqlite(home)
    yield _logout(home)


def _sqlite(home: Home) -> Finding:
    # Older versions bind only 999 values, and a call may name 1,000 ids.
    if sqlite3.sqlite_version_info < (3, 32):
        text = f"SQLite {sqlite3.sqlite_version} is too old for the store."
        return Finding("sqlite", "problem", text, "Use a Python that has SQLite 3.32 or newer.")
    journal = "rollback journal" if home.on_network_filesystem else "write-ahead log"
    return Finding("sqlite", "ok", f"{sqlite3.sqlite_version}, with a {journal}")


def _logout(home: Home) -> Finding:
    if not (pid := holder(home, "island")):
        return Finding("logout", "ok", "Checked while the island runs")
    roots = [Path(root, "systemd") for root in ("/usr/lib", "/run", "/etc")]
    extras = sorted(
        (f for r in roots for f in r.glob("logind.conf.d/*.conf")), key=lambda f: f.name
    )
    settings = "\n".join(map(_text, [*(root / "logind.conf" for root in roots), *extras]))
    return logout_finding(cgroup_of(pid), settings, own_name(), linger.lingers(own_name()))


def logout_finding(cgroup: str, settings: str, user: str, lingers: bool) -> Finding:
    """Whether systemd ends processes of that cgroup, given the text of logind's config files."""

    def setting(key: str) -> list[str]:
        # Distributions show their built-in default as a comment.
        for pattern in (rf"^\s*{key}\s*=(.*)", rf"^#{key}=(.*)"):
            if values := re.findall(pattern, settings, re.MULTILINE):
                return str(values[-1]).split()
        return []

    kills = setting("KillUserProcesses") in (["yes"], ["true"], ["on"], ["1"])
    if only := setting("KillOnlyUsers"):
        kills = user in only
    text = "systemd will end the island and its jobs when you log out."
    allow = f"Run, or have root run: loginctl enable-linger {shlex.quote(user)}"
    if re.search(r"/session-\w+\.scope", cgroup):
        if kills and user not in setting("KillExcludeUsers"):
            fix = "Run: ccs restart" if lingers else f"{allow}; then run: ccs restart"
            return Finding("logout", "warning", text, fix)
    elif "/user@" in cgroup and not lingers:
        return Finding("logout", "warning", text, allow)
    return Finding("logout", "ok", "The island and its jobs outlive a logout")


def _config(home: Home) -> Iterator[Finding]:
    if active_config.is_only_a_member(home, None):
        yield Finding("config", "ok", "The head's")
        return
    file = active_config.remembered_config(home)
    island = active_config.read_config(file)
    if holder(home, "island") and not active_config.is_in_force(home, file):
        text = f"{file or 'This machine'} has changed since the island started."
        yield Finding("config", "warning", text, "Run: ccs admin reload")
    else:
        yield Finding("config", "ok", str(file or "None: this machine is the one node"))
    local = [node for node in island.nodes if node.agent is AgentKind.LOCAL]
    if local:
        if not holder(home, "access"):  # Otherwise the agents say what they enforce.
            yield _pinning(local)
        yield _gpus(local)


def _root(home: Home) -> Iterator[Finding]:
    if os.geteuid() != 0 or not home.view_file.exists():
        return
    island = home.island()
    hook = island.operations.hook
    scripts = [script for each in island.deployments for script in (each.setup, each.restore)]
    code = [sys.executable, __file__, home.path, home.config_link, hook and hook.script, *scripts]
    code.append(island.planning.policy.rpartition(":")[0])  # This is empty for a built-in policy.
    yield from exposure_findings(Path(each) for each in (*code, *_node_scripts(home)) if each)


def _node_scripts(home: Home) -> list[Path]:
    """The island keeps only their text, so their paths are read from the config file."""
    from ccs.config.scripts import files_of  # Only an island with a config pays for pydantic.

    config = active_config.remembered_config(home)
    return files_of(config) if config else []


def exposure_findings(trusted: Iterable[Path]) -> Iterator[Finding]:
    """Whoever can change one of these files, or a directory above it, can become root."""
    ways = (way for path in trusted for way in (path.absolute(), path.resolve()))
    above = {step for way in ways for step in (way, *way.parents)}
    exposed = set(filter(_is_open_to_others, above))
    for path in sorted(it for it in exposed if exposed.isdisjoint(it.parents)):
        text = f"Others can change {path}, and root runs what it finds there."
        yield Finding("root", "warning", text, "Move it, or let only root own it and write to it.")
    if not exposed:
        yield Finding("root", "ok", "Only root can change ccs, its config, policy and scripts")


def _is_open_to_others(path: Path) -> bool:
    try:
        found = path.stat()
    except OSError:  # A missing file cannot be run here.
        return False
    is_like_tmp = stat.S_ISDIR(found.st_mode) and found.st_mode & stat.S_ISVTX
    writers = stat.S_IWOTH | (stat.S_IWGRP if found.st_gid else 0)
    return bool(found.st_uid or (found.st_mode & writers and not is_like_tmp))


def _pinning(local: list[Node]) -> Finding:
    claimed, real = sum(node.cpus for node in local), len(os.sched_getaffinity(0))
    if claimed > real:
        text = f"Local nodes claim {claimed} CPUs and there are {real}, so jobs are not pinned."
        return Finding("pinning", "warning", text, _AS_DECLARED)
    return Finding("pinning", "ok", f"Jobs are pinned to their own of {count(real, 'CPU')}")


def _gpus(local: list[Node]) -> Finding:
    claimed, real = sum(len(node.gpus) for node in local), detect_gpus()
    if not real and Path("/dev/nvidia0").exists():
        if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
            text = f"CUDA_VISIBLE_DEVICES={visible} hides all GPUs."
            return Finding("gpus", "warning", text, "Unset it, and run: ccs restart")
        text = "There is an NVIDIA GPU, but its driver does not answer."
        return Finding("gpus", "warning", text, "Get nvidia-smi to work, and run: ccs restart")
    if claimed != len(real):
        text = f"Local nodes claim {count(claimed, 'GPU')}, and this machine has {len(real)}."
        return Finding("gpus", "warning", text, "Leave out `gpus`, and they are detected.")
    models = listing(sorted({found.gpu.model for found in real}))
    return Finding("gpus", "ok", f"{count(len(real), 'GPU')}: {models}" if real else "None found")


def _daemons(home: Home) -> Iterator[Finding]:
    found = daemons.status(home)
    for daemon in (unwell := [daemon for daemon in found if daemon.state != "running"]):
        text = f"{daemon.name} is {daemon.state}. {daemon.error or ''}".strip()
        yield Finding("island", "problem", text, f"Read {home.log(daemon.name)}, then: ccs restart")
    if not unwell:
        text = f"All {len(found)} daemons run" if found else "Not running; `ccs up` starts it"
        yield Finding("island", "ok", text)


def _nodes(home: Home) -> Iterator[Finding]:
    if not (holder(home, "access") or (home.view_file.exists() and holders(home))):
        return
    with Client(home=home.path, timeout=_CALL_SECONDS) as client:
        nodes, inspections = client.nodes(), client.tasks.inspect_nodes()
    yield from isolation_findings(inspections)
    down: dict[tuple[str | None, bool], list[str]] = {}
    for node in nodes:
        if not node.up:
            down.setdefault((node.reason, node.drained), []).append(node.name)
    for (reason, drained), names in down.items():
        hosts = fold_hosts(names)
        mend = f"Mend the cause, then: ccs admin resume {shlex.quote(hosts)}"
        start = f"See that an agent runs for each. Those of local nodes log to {home.logs}"
        yield Finding("nodes", "problem", f"Down: {hosts} ({reason}).", mend if drained else start)
    if not down:
        yield Finding("nodes", "ok", f"{count(len(nodes), 'node')}, and none is down")


def _accounts(home: Home) -> Iterator[Finding]:
    """A misspelt account in a quota keeps its resources from all but borrowers."""
    if not holder(home, "access"):
        return
    island = home.island()
    named = {it.account for it in island.quotas}.union(*(it.accounts for it in island.qos))
    if named:
        with Client(home=home.path, timeout=_CALL_SECONDS) as client:
            named -= {account.name for account in client.access.accounts()}
    for name in sorted(named):
        text = (
            f"[[quotas]] or [[qos]] name the account {name}, but there is none for users to name."
        )
        fix = f"Correct the name, or run: ccs admin account set {shlex.quote(name)} --add USER"
        yield Finding("accounts", "warning", text, fix)


def isolation_findings(inspections: Sequence[Inspection]) -> Iterator[Finding]:
    gaps: dict[tuple[str, str], list[str]] = {}
    for each in inspections:
        for why in dict.fromkeys(filter(None, map(each.unenforced.get, _RESOURCES))):
            which = [name for key, name in _RESOURCES.items() if each.unenforced.get(key) == why]
            gaps.setdefault((listing(which), why), []).append(each.node)
    for (what, why), nodes in gaps.items():
        text = f"Jobs on {fold_hosts(nodes)} are not held to their {what}: {why}."
        fix = "Fine among users who trust each other. Or run the agent as root, with Delegate=yes."
        is_declared = "declared" in why
        yield Finding("cgroups", "warning", text, _AS_DECLARED if is_declared else fix)
    if inspections and not gaps:
        yield Finding("cgroups", "ok", "Jobs are held to their CPUs, memory, processes and GPUs")
    for each in inspections:
        if each.busy_gpus:
            which_gpus = listing([str(index) for index in each.busy_gpus])
            text = f"GPU {which_gpus} of {each.node} is lost or in use outside ccs."
            fix = "`ccs nodes` names the cause. No job gets such a GPU until that is over."
            yield Finding("gpus", "warning", text, fix)


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace")
    except OSError:
        return ""
