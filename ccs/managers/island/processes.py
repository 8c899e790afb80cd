"""Starts, finds and ends the processes of an island's daemons."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import psutil

from ccs.config.home import Home
from ccs.entry import FORK_SERVER
from ccs.model.machine import AgentKind, Island

MANAGERS = ("access", "planning", "machine")
HOST_AGENT = {"agent": ["ccs.agent", "--joined"]}
CAMPAIGNS = {"campaigns": ["ccs.campaigns"]}

_STOP_SECONDS = 5


def services(island: Island) -> dict[str, list[str]]:
    """Return the daemons that a head runs, by name, each as its module and extra arguments."""
    found = {name: [f"ccs.managers.{name}"] for name in MANAGERS}
    for node in island.nodes:
        if node.agent is AgentKind.LOCAL:
            found[f"agent-{node.name}"] = ["ccs.agent", node.name]
        elif node.agent is AgentKind.EMULATED:
            found["agent-emulated"] = ["ccs.agent", "--emulated"]
    return found


def spawn(
    home: Home, name: str, module: str, *arguments: str, prefix: Iterable[str] = ()
) -> "subprocess.Popen[bytes]":
    """Start a daemon that is detached from the caller's terminal, files and directory.

    `prefix` is a command that replaces itself with the daemon.
    """
    with home.log(name).open("ab") as output:
        return subprocess.Popen(
            [*prefix, sys.executable, "-P", "-m", module, home.path, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            cwd="/",
            start_new_session=True,
        )


def find_daemons(home: Home) -> list[psutil.Process]:
    """Find daemons by command line, which includes any that have not taken their lock yet."""
    managers = (f"ccs.managers.{name}" for name in (*MANAGERS, "island"))
    modules = {"ccs.agent", "ccs.campaigns", *managers}
    return _find(lambda module, path: module in modules and path == home.path)


def find_shepherds(home: Home) -> list[psutil.Process]:
    """Find the shepherds and their fork servers. A fork server ends with its agent."""
    return _find(lambda module, path: module == FORK_SERVER and home.spool in path.parents)


def _find(is_wanted: Callable[[str, Path], bool]) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.uids().effective == os.geteuid():
                match [word for word in process.cmdline() if word != "-P"]:
                    case [_, "-m", module, path, *_] if is_wanted(module, Path(path)):
                        found.append(process)
    return found


def end(processes: Iterable[psutil.Process], patience: float = _STOP_SECONDS) -> None:
    """Send SIGTERM, then SIGKILL, to these processes but not their children, so jobs go on."""
    processes = list(processes)
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
            process.resume()
    kill(outlasting(processes, patience))


def kill(processes: list[psutil.Process]) -> None:
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    outlasting(processes, _STOP_SECONDS)


def outlasting(processes: list[psutil.Process], seconds: float) -> list[psutil.Process]:
    """Wait for the processes to end, and return those that have not."""
    deadline = time.monotonic() + seconds
    while (processes := list(filter(is_alive, processes))) and time.monotonic() < deadline:
        time.sleep(0.02)
    return processes


def is_alive(process: psutil.Process) -> bool:
    """Tell whether a process lives. A zombie holds its locks until its last thread is gone."""
    try:
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.NoSuchProcess:
        return False
