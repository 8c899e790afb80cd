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
from ccs.config.charter import Charter
from ccs.config.detect import this_machine
from ccs.config.home import Home, write_atomically
from ccs.config.locks import StartMutex, holder, holders
from ccs.config.owner import own_name
from ccs.config.snapshot import to_json
from ccs.logs import last_words
from ccs.managers.island import processes
from ccs.model.errors import CcsError, InvalidInput, Refused, Unreachable
from ccs.model.hosts import fold_hosts
from ccs.model.machine import AgentKind, Island, Partition, Sharing
from ccs.model.notation import listing
from ccs.model.time import MINUTE
from ccs.rpc import audit
from ccs.rpc.channels import channel
from ccs.rpc.errors import error_from
from ccs.rpc.internal import agent_pb2, agent_pb2_grpc, supervisor_pb2, supervisor_pb2_grpc
from ccs.rpc.v1 import island_pb2, island_pb2_grpc

AMEND_SECONDS = 120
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
            _save(home, config := remembered_config(home), _charter(home, config))
            write_atomically(home.lease, str(linger))
        _start(home)
        return cold


def up(home: Home, config: Path | None) -> bool:
    """Return when the island takes requests. True if it was started, with `config`.

    One that already runs keeps its config, and gets a new island manager if it needs one.
    """
    with exclusive(home):
        if _ask(home) is None:  # If it hangs, it must not take the others with it.
            processes.kill(_island_manager(home))
        cold = not holders(home)
        if cold and not _is_only_a_member(home, config):
            _save(home, config, _charter(home, config))
        home.lease.unlink(missing_ok=True)
        _start(home)
        if cold:
            _share(home, config)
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
        if _is_only_a_member(home, config):
            stop_daemons(home)
        else:
            charter = _charter(home, config)
            _spare_running_work(home, charter.island())
            if home.charter.exists():
                with contextlib.suppress(Refused, Unreachable):  # A standby may take over now.
                    _share(home, config)
            stop_daemons(home)
            # A host may have joined meanwhile.
            _save(home, config, _charter(home, config) if charter.members else charter)
        home.lease.unlink(missing_ok=True)
        _start(home)
        _share(home, config)


def reload(home: Home) -> list[str]:
    """Put the remembered config in force. Returns the managers that have yet to take it in."""
    with exclusive(home):
        if (config := remembered_config(home)) is None:
            raise Refused(
                "No config file was read on this host. Run it on the head, or for an island of "
                "your own, `ccs restart --config FILE`."
            )
        charter = _charter(home, config)
        _spare_running_work(home, charter.island())
        late = _send(home, charter)
    audit.report(home, own_name(), "reload", str(config))
    return late


def role(home: Home) -> tuple[str, str]:
    """This host's, and a sentence on it, as in supervisor.proto."""
    answer = _ask(home)
    return (answer.role, answer.detail) if answer else ("", "")


@contextlib.contextmanager
def supervisor(home: Home) -> Iterator[supervisor_pb2_grpc.SupervisorStub]:
    with channel(home.address("island"), internal=True) as island:
        try:
            yield supervisor_pb2_grpc.SupervisorStub(island)
        except grpc.RpcError as error:
            if not holder(home, "island"):
                raise Unreachable("The island is not running here. `ccs up` starts it.") from None
            raise error_from(error) from None


def is_in_force(home: Home, config: Path | None) -> bool:
    return read_config(config) == Charter.load(home).declared


def status(home: Home) -> list[Daemon]:
    """Empty if nothing of the island runs."""
    running = holders(home) if sys.platform == "linux" else {}
    if not running:
        return []
    if list(running) == ["agent"] and not home.snapshot.exists():  # As `ccs agent run`.
        return [Daemon("agent", running["agent"], "running")]
    if "island" not in running:
        own = Daemon("island", None, "stopped")
    elif answer := _ask(home):
        return [Daemon("island", running["island"], "running"), *_daemons(answer)]
    else:
        own = Daemon("island", running["island"], "unresponsive")
    names = [*processes.HOST_AGENT] * home.view_file.exists()
    names += processes.services(home.island()) if home.snapshot.exists() else ()
    return [own] + [
        Daemon(name, running.get(name), "running" if name in running else "stopped")
        for name in names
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


def remember_config(home: Home, config: Path | None) -> None:
    home.config_link.unlink(missing_ok=True)
    if config is not None and config.is_file():  # A pipe cannot be read again.
        home.config_link.symlink_to(os.path.abspath(config))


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
    if not holder(home, "access"):
        return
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
            f"runs there: {listing(ids)}. Wait for that, or cancel it, and try again then."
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


def _is_only_a_member(home: Home, config: Path | None) -> bool:
    """Whether this host has joined a cluster, and is none of its heads."""
    if home.snapshot.exists() or not home.view_file.exists():
        return False
    if config:
        raise InvalidInput("This host has its config from its cluster's head. Leave out --config.")
    return True


def _charter(home: Home, config: Path | None) -> Charter:
    """The one that `config` would make."""
    declared, is_head = read_config(config), home.charter.exists()
    if declared.head.addresses and not is_head:
        raise InvalidInput(
            f"{config} describes a cluster. Found it with `ccs admin init --config {config}`."
        )
    if not is_head:
        return Charter(declared)
    if not (config and declared.head.addresses):
        raise InvalidInput("This host heads a cluster, so its config needs addresses in [head].")
    return Charter.load(home).with_config(declared, config.read_bytes())


def _share(home: Home, config: Path | None) -> None:
    """Put an edit of the file in force for all heads, if this one leads."""
    if home.charter.exists() and role(home)[0] == "head" and not is_in_force(home, config):
        _send(home, _charter(home, config))


def _send(home: Home, charter: Charter) -> list[str]:
    file = charter.file.encode("latin-1")
    asked = supervisor_pb2.ReloadRequest(declared=to_json(charter.declared), file=file)
    with supervisor(home) as stub:
        return list(stub.Reload(asked, timeout=AMEND_SECONDS).late)


def _save(home: Home, config: Path | None, charter: Charter) -> None:
    if charter.shared_in:  # Another head may lead, so `_share` sees to the rest.
        charter = Charter.load(home).on_host_of(charter)
    charter.save(home)
    remember_config(home, config)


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
            raise _failure(home, "island", last_words(home.log("island"), status))
        if time.monotonic() > deadline:
            raise Unreachable(
                f"After {_START_SECONDS} s the island still waits for {missing}. "
                f"Its logs are in {home.logs}, and `ccs restart` starts it anew."
            )
        time.sleep(0.05)


def _missing(home: Home, nodes: set[str]) -> str:
    """What the island still waits for."""
    answer = _ask(home)
    if not (answer and answer.role):
        return "its island manager"
    if answer.role == "waiting":
        raise Unreachable(answer.detail)
    daemons = [daemon for daemon in _daemons(answer) if daemon.name not in processes.CAMPAIGNS]
    for daemon in daemons:
        if daemon.error:
            raise _failure(home, daemon.name, daemon.error)
    if late := [d.name for d in daemons if d.state != "running" or d.pid != holder(home, d.name)]:
        return listing(late)
    if answer.role != "head":
        return ""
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


def _ask(home: Home) -> supervisor_pb2.ListDaemonsResponse | None:
    with contextlib.suppress(CcsError), supervisor(home) as stub:
        return stub.ListDaemons(supervisor_pb2.ListDaemonsRequest(), timeout=_CALL_SECONDS)
    return None


def _daemons(answer: supervisor_pb2.ListDaemonsResponse) -> list[Daemon]:
    return [
        Daemon(d.name, d.pid or None, d.state, d.restarts, d.error or None) for d in answer.daemons
    ]


def _failure(home: Home, name: str, reason: str) -> CcsError:
    return CcsError(f"The {name} daemon cannot start: {reason}\nIts log is {home.log(name)}")
