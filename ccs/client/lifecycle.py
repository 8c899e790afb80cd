"""Starting, restarting and looking at the island of a home on this machine."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import grpc
import psutil

from ccs.client.client import Client
from ccs.config.detect import this_machine
from ccs.config.home import Home, write_atomically
from ccs.config.locks import StartMutex, holder, holders
from ccs.managers.island import processes
from ccs.model.errors import CcsError, InvalidInput, Refused, Unreachable
from ccs.model.hosts import fold_hosts
from ccs.model.machine import AgentKind, Island, Partition, Sharing
from ccs.model.notation import listing
from ccs.model.time import MINUTE
from ccs.rpc.channels import channel
from ccs.rpc.internal import agent_pb2, agent_pb2_grpc, supervisor_pb2, supervisor_pb2_grpc
from ccs.rpc.v1 import island_pb2, island_pb2_grpc

_START_SECONDS = 180
_CALL_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Daemon:
    name: str
    pid: int | None
    state: str
    """As in supervisor.proto, or "stopped" when no island manager is there to restart it."""
    restarts: int = 0
    error: str | None = None


def ensure_island(home: Home, *, linger: float = 30 * MINUTE) -> bool:
    """Start an island that ends after `linger` empty seconds, unless one runs. True if it did."""
    with exclusive(home):
        if holder(home, "island"):
            return False
        cold = not holders(home)
        if cold:
            config = remembered_config(home)
            _save(home, config, read_config(config))
            write_atomically(home.lease, str(linger))
        _start(home)
        return cold


def up(home: Home, config: Path | None) -> bool:
    """Return when the island takes requests. True if it was started, with `config`.

    One that already runs keeps its config, and gets a new island manager if it needs one.
    """
    with exclusive(home):
        if not _reported(home):  # If it hangs, it must not take the others with it.
            processes.kill(_island_manager(home))
        cold = not holders(home)
        if cold:
            _save(home, config, read_config(config))
        home.lease.unlink(missing_ok=True)
        _start(home)
        return cold


def revive(home: Home) -> bool:
    """Replace a dead island manager. False if the whole island is down."""
    with exclusive(home):
        running = holders(home)
        if running and "island" not in running:
            _start(home)
        return bool(running)


def restart(home: Home, config: Path | None) -> None:
    """New daemons under the running jobs. A mistake in `config` leaves the old ones alone."""
    with exclusive(home):
        island = read_config(config)
        _spare_running_work(home, island)
        stop_daemons(home)
        _save(home, config, island)
        home.lease.unlink(missing_ok=True)
        _start(home)


def status(home: Home) -> list[Daemon]:
    """Empty if nothing of the island runs."""
    running = holders(home) if sys.platform == "linux" else {}
    if not running:
        return []
    if "island" not in running:
        own = Daemon("island", None, "stopped")
    elif reported := _reported(home):
        return [Daemon("island", running["island"], "running"), *reported]
    else:
        own = Daemon("island", running["island"], "unresponsive")
    return [own] + [
        Daemon(name, running.get(name), "running" if name in running else "stopped")
        for name in processes.services(home.island())
    ]


def remembered_config(home: Home) -> Path | None:
    """The file of the last start."""
    if not home.config_link.is_symlink():
        return None
    config = home.config_link.readlink()
    if not config.exists():
        raise InvalidInput(
            f"This island was last started with {config}, which is gone. Run "
            "`ccs restart --config FILE`, or `ccs restart --no-config` for just this machine."
        )
    return config


def read_config(config: Path | None) -> Island:
    if config is None:
        node = this_machine()
        return Island(node.name, (Partition(node.partition),), (node,))
    from ccs.config.file import read_island  # Only an island with a config pays for pydantic.

    return read_island(config)


@contextlib.contextmanager
def exclusive(home: Home) -> Iterator[None]:
    """Nobody else starts or stops this island meanwhile."""
    if sys.platform != "linux":
        raise CcsError(
            "An island needs Linux, to pin jobs and to find all their processes. Run it in a "
            "Linux machine or container. `ccs simulate` and the Python client work here."
        )
    home.prepare()
    with StartMutex(home):
        yield


def stop_daemons(home: Home) -> None:
    """Jobs go on. The island manager goes first, or it would restart the others."""
    processes.end(_island_manager(home), patience=7)
    while left := processes.find_daemons(home):
        processes.end(left)


def _spare_running_work(home: Home, island: Island) -> None:
    """Recovery ends work whose nodes have gone, shrunk, left their partition or changed sharing."""
    try:
        with Client(home=home.path, timeout=_CALL_SECONDS) as client:
            busy = [node for node in client.nodes() if node.request_ids]
        old, new = _memberships(home.island()), _memberships(island)
    except CcsError:  # A broken island must still be restarted.
        return
    sizes = {node.name: node for node in island.nodes}
    hit = [
        node
        for node in busy
        if not old[node.name] <= new.get(node.name, set())
        or sizes[node.name].cpus < node.cpus_used
        or sizes[node.name].memory_mib < node.memory_used_mib
        or len(sizes[node.name].gpus) < node.gpus_used
    ]
    if hit:
        ids = sorted({id for node in hit for id in node.request_ids})
        raise Refused(
            f"The config changes {fold_hosts(node.name for node in hit)}, which would end what "
            f"runs there: {listing(ids)}. Wait for that, or cancel it, and restart then."
        )


def _memberships(island: Island) -> dict[str, set[tuple[str, Sharing]]]:
    """For each node: the partitions that it is in, and how it is shared."""
    sharing = {partition.name: partition.sharing for partition in island.partitions}
    return {
        node.name: {(name, sharing[node.partition]) for name in (node.partition, *node.also_in)}
        for node in island.nodes
    }


def _island_manager(home: Home) -> list[psutil.Process]:
    pid = holder(home, "island")
    return [daemon for daemon in processes.find_daemons(home) if daemon.pid == pid]


def _save(home: Home, config: Path | None, island: Island) -> None:
    home.save_island(island)
    home.config_link.unlink(missing_ok=True)
    if config is not None and config.is_file():  # A pipe cannot be read again.
        home.config_link.symlink_to(os.path.abspath(config))


def _start(home: Home) -> None:
    cold, manager = not holders(home), None
    if not holder(home, "island"):
        manager = processes.spawn(home, "island", "ccs.managers.island")
        threading.Thread(target=manager.wait, daemon=True).start()  # Or it would stay a zombie.
    try:
        _wait_until_ready(home, manager)
    except BaseException:
        if cold:
            stop_daemons(home)
        raise


def _wait_until_ready(home: Home, manager: "subprocess.Popen[bytes] | None") -> None:
    nodes = {node.name for node in home.island().nodes if node.agent is not AgentKind.REMOTE}
    deadline = time.monotonic() + _START_SECONDS
    while missing := _missing(home, nodes):
        status = manager.returncode if manager else 1
        if status is not None and not holder(home, "island"):
            raise _failure(home, "island", processes.last_words(home, "island", status))
        if time.monotonic() > deadline:
            raise Unreachable(
                f"After {_START_SECONDS} s the island still waits for {missing}. "
                f"Its logs are in {home.logs}, and `ccs restart` starts it anew."
            )
        time.sleep(0.05)


def _missing(home: Home, nodes: set[str]) -> str:
    """What the island still waits for."""
    daemons = _reported(home)
    if not daemons:
        return "its island manager"
    for daemon in daemons:
        if daemon.error:
            raise _failure(home, daemon.name, daemon.error)
    if late := [d.name for d in daemons if d.state != "running" or d.pid != holder(home, d.name)]:
        return listing(late)
    try:
        with channel(home.address("machine")) as machine:
            agents = agent_pb2_grpc.FleetStub(machine).ListAgents(
                agent_pb2.ListAgentsRequest(), timeout=_CALL_SECONDS
            )
        if absent := nodes.difference(agents.attached):
            return f"the agent of {fold_hosts(sorted(absent))}"
        return fold_hosts(name for name in _coming_up(home) if name in nodes)
    except grpc.RpcError:
        return "its managers"


def _coming_up(home: Home) -> Iterator[str]:
    """The nodes that are down, except for those that only an operator can bring back."""
    with channel(home.address("access")) as access:
        stub, asked = island_pb2_grpc.IslandServiceStub(access), island_pb2.ListNodesRequest()
        while True:
            page = stub.ListNodes(asked, timeout=_CALL_SECONDS)
            yield from (node.name for node in page.nodes if node.silent)
            if not page.next_page_token:
                return
            asked.page_token = page.next_page_token


def _reported(home: Home) -> list[Daemon]:
    with channel(home.address("island")) as island:
        try:
            answer = supervisor_pb2_grpc.SupervisorStub(island).ListDaemons(
                supervisor_pb2.ListDaemonsRequest(), timeout=_CALL_SECONDS
            )
        except grpc.RpcError:
            return []
    return [
        Daemon(d.name, d.pid or None, d.state, d.restarts, d.error or None) for d in answer.daemons
    ]


def _failure(home: Home, name: str, reason: str) -> CcsError:
    return CcsError(f"The {name} daemon cannot start: {reason}\nIts log is {home.log(name)}")
