"""Reports which daemons of a home's island run, from their locks and the island manager."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass

import grpc

from ccs.config.home import Home
from ccs.config.locks import holder, holders
from ccs.managers.island import processes
from ccs.model.errors import CcsError, Unreachable
from ccs.rpc.channels import channel
from ccs.rpc.errors import error_from
from ccs.rpc.internal import agent_pb2, agent_pb2_grpc, supervisor_pb2, supervisor_pb2_grpc

AMEND_SECONDS = 120
CALL_SECONDS = 2


@dataclass(frozen=True, slots=True)
class Daemon:
    name: str
    pid: int | None
    state: str
    """As in supervisor.proto, or "stopped" when no island manager is there to restart it."""
    restarts: int = 0
    error: str | None = None


def status(home: Home) -> list[Daemon]:
    """List the island's daemons. The list is empty if none runs."""
    running = holders(home) if sys.platform == "linux" else {}
    if not running:
        return []
    if list(running) == ["agent"] and not home.snapshot.exists():  # Only `ccs agent run` runs.
        return [Daemon("agent", running["agent"], "running")]
    if "island" not in running:
        own = Daemon("island", None, "stopped")
    elif answer := ask(home):
        return [Daemon("island", running["island"], "running"), *listed(answer)]
    else:
        own = Daemon("island", running["island"], "unresponsive")
    names = [*processes.HOST_AGENT] * home.view_file.exists()
    names += processes.services(home.island()) if home.snapshot.exists() else ()
    return [own] + [
        Daemon(name, running.get(name), "running" if name in running else "stopped")
        for name in names
    ]


def role(home: Home) -> tuple[str, str]:
    """Return this host's role and a sentence about it, as in supervisor.proto."""
    answer = ask(home)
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


def ask(home: Home, timeout: float = CALL_SECONDS) -> supervisor_pb2.ListDaemonsResponse | None:
    with contextlib.suppress(CcsError), supervisor(home) as stub:
        return stub.ListDaemons(supervisor_pb2.ListDaemonsRequest(), timeout=timeout)
    return None


def agents(home: Home, timeout: float) -> agent_pb2.ListAgentsResponse:
    with channel(home.address("machine")) as machine:
        fleet = agent_pb2_grpc.FleetStub(machine)
        return fleet.ListAgents(agent_pb2.ListAgentsRequest(), timeout=timeout)


def listed(answer: supervisor_pb2.ListDaemonsResponse) -> list[Daemon]:
    return [
        Daemon(d.name, d.pid or None, d.state, d.restarts, d.error or None) for d in answer.daemons
    ]
