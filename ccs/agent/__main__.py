"""`python -m ccs.agent HOME NODE` for a local node, `HOME --emulated` for all emulated ones at
once, and `HOME --joined` for a host of a cluster."""

import asyncio
import contextlib
import sys
from collections.abc import Callable, Iterator

from ccs.agent.connection.membership import client_entry, save_view
from ccs.agent.connection.uplink import stay_attached
from ccs.agent.node.emulated import EmulatedNodes
from ccs.agent.node.hardware import hardware_of
from ccs.agent.node.local import LocalNode
from ccs.agent.node.runner import Runner
from ccs.config.home import Home
from ccs.config.watch import ConfigWatch
from ccs.model.errors import InvalidInput
from ccs.model.machine import AgentKind, Island, Node
from ccs.rpc.daemon import run_daemon, start_over


async def emulate(home: Home) -> None:
    def emulated(island: Island) -> list[str]:
        return [node.name for node in island.nodes if node.agent is AgentKind.EMULATED]

    watch = ConfigWatch(home, "agent-emulated")
    await _serve_here(home, watch, EmulatedNodes(emulated(watch.island)), emulated)


async def run_jobs(home: Home, name: str) -> None:
    def neighbours(island: Island) -> list[tuple[object, ...]]:
        return [_size(n) for n in island.nodes if n.agent is AgentKind.LOCAL or n.name == name]

    watch = ConfigWatch(home, f"agent-{name}")
    if not any(node.name == name for node in watch.island.nodes):
        raise InvalidInput(f"The island has no node {name}. Add it to the config.")
    with _node(home, name, watch.island) as node:
        await _serve_here(home, watch, node, neighbours)


async def take_part(home: Home) -> None:
    # These imports are late, so that an island on one host starts sooner.
    from ccs.agent.connection.identity import serve_identity
    from ccs.agent.connection.joined_host import JoinedHost
    from ccs.rpc.keys import Keys

    home.view()  # This raises a helpful error if the host has not joined.
    view = save_view(home, home.view_file.read_text())
    with contextlib.ExitStack() as stack:
        runner: Runner = EmulatedNodes([])  # A login host runs nothing.
        if view.nodes:
            runner = stack.enter_context(_node(home, view.nodes[0].name, view))
        follow = _following(home, runner, view, lambda new: [*map(_size, new.nodes)])
        remote = JoinedHost(home, runner, follow)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(serve_identity(home.identity_socket, Keys(home).identity))
            tasks.create_task(remote.keep_certified())
            await remote.stay_attached()


@contextlib.contextmanager
def _node(home: Home, name: str, island: Island) -> Iterator[LocalNode]:
    node = LocalNode(name, home.spool / name, home.log(f"deploy-{name}"), hardware_of(name, island))
    with contextlib.closing(node):
        yield node


async def _serve_here(
    home: Home, watch: ConfigWatch, runner: Runner, basis: Callable[[Island], object]
) -> None:
    watch.callbacks.append(_following(home, runner, watch.island, basis))
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(watch.follow())
        await stay_attached(home.address("machine"), runner)


def _following(
    home: Home, runner: Runner, first: Island, basis: Callable[[Island], object]
) -> Callable[[Island], None]:
    """Return a config callback. If `basis` changes, it restarts the agent, which keeps its jobs."""

    def follow(island: Island) -> None:
        if basis(island) != basis(first):
            start_over()
        if island.head.addresses:
            runner.environment = client_entry(home, island).environment()
        else:
            runner.environment = {"CCS_HOME": str(home.path)}
        runner.configure(island)

    follow(first)
    return follow


def _size(node: Node) -> tuple[object, ...]:
    return node.name, node.cpus, node.gpus


if __name__ == "__main__":
    match sys.argv[1:]:
        case [_, "--emulated"]:
            run_daemon("agent-emulated", emulate)
        case [_, "--joined"]:
            run_daemon("agent", take_part)
        case [_, name]:
            run_daemon(f"agent-{name}", lambda home: run_jobs(home, name))
        case _:
            sys.exit("`ccs up` and `ccs agent run` start this daemon.")
