"""Waiting until an island that was just started takes requests."""

import subprocess
import time
from collections.abc import Iterator

import grpc

from ccs.admin.daemons import agents, ask, listed
from ccs.config.home import Home
from ccs.config.locks import holder
from ccs.logs import last_words
from ccs.managers.island import processes
from ccs.model.errors import CcsError, Unreachable
from ccs.model.hosts import fold_hosts
from ccs.model.machine import AgentKind
from ccs.model.notation import listing
from ccs.rpc.channels import channel
from ccs.rpc.v1 import island_pb2, island_pb2_grpc

_STALL_SECONDS = 180
"""A start has failed if nothing has become ready for this long."""
_CALL_SECONDS = 10
_FIRST_PAUSE_SECONDS, _LAST_PAUSE_SECONDS = 0.05, 2


def wait_until_ready(home: Home, manager: "subprocess.Popen[bytes] | None") -> None:
    nodes = {node.name for node in home.island().nodes if node.agent is not AgentKind.REMOTE}
    began = time.monotonic()
    missing_since: dict[str, float] = {}
    while missing := _missing(home, nodes):
        missing_since.setdefault(missing, now := time.monotonic())
        status = manager.returncode if manager else 1
        if status is not None and not holder(home, "island"):
            raise _failure(home, "island", last_words(home.log("island"), status))
        if now > max(missing_since.values()) + _STALL_SECONDS:
            raise Unreachable(
                f"After {now - began:.0f} s the island still waits for {missing}. "
                f"Its logs are in {home.logs}, and `ccs restart` starts it anew."
            )
        # On a slow host, asking often would take half the CPU from the daemons that are loading.
        time.sleep(min(max((now - began) / 20, _FIRST_PAUSE_SECONDS), _LAST_PAUSE_SECONDS))


def _missing(home: Home, nodes: set[str]) -> str:
    """What the island still waits for."""
    answer = ask(home, _CALL_SECONDS)
    if not (answer and answer.role):
        return "its island manager"
    if answer.role == "waiting":
        raise Unreachable(answer.detail)
    daemons = [daemon for daemon in listed(answer) if daemon.name not in processes.CAMPAIGNS]
    for daemon in daemons:
        if daemon.error:
            raise _failure(home, daemon.name, daemon.error)
    if late := [d.name for d in daemons if d.state != "running" or d.pid != holder(home, d.name)]:
        return listing(late)
    if answer.role != "head":
        return ""
    try:
        if absent := nodes.difference(agents(home, _CALL_SECONDS).attached):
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


def _failure(home: Home, name: str, reason: str) -> CcsError:
    return CcsError(f"The {name} daemon cannot start: {reason}\nIts log is {home.log(name)}")
