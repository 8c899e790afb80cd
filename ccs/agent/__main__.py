"""`python -m ccs.agent HOME NODE` for a local node, `HOME --emulated` for all emulated ones at
once, and `HOME --joined` for a host of a cluster."""

import asyncio
import contextlib
import os
import sys
from collections.abc import AsyncIterator, Callable

from ccs.agent.connection.membership import client_entry, save_view
from ccs.agent.connection.uplink import stay_attached
from ccs.agent.node.emulated import EmulatedNodes
from ccs.agent.node.hardware import hardware_of
from ccs.agent.node.local import LocalNode
from ccs.agent.node.runner import Runner
from ccs.config.client import SHARED
from ccs.config.current_user import own_name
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
    async with _node(home, name, watch.island) as node:
        await _serve_here(home, watch, node, neighbours)


async def take_part(home: Home) -> None:
    # These imports are late, so that an island on one host starts sooner.
    from ccs.agent.connection.identity import serve_identity
    from ccs.agent.connection.joined_host import JoinedHost
    from ccs.rpc.keys import Keys

    view = home.view()  # This raises a helpful error if the host has not joined.
    if view.head.shared_by and not view.head.members:
        from ccs.agent.colleagues.own_agent import OwnAgent

        await OwnAgent(home, view.head.shared_by).run()
    view = save_view(home, home.view_file.read_text())

    def way_in() -> str:
        return f"{' '.join(home.view().head.endpoints())}\n{home.public_authority.read_text()}"

    async with contextlib.AsyncExitStack() as stack:
        runner: Runner = EmulatedNodes([])  # A login host runs nothing.
        if view.nodes:
            runner = await stack.enter_async_context(_node(home, view.nodes[0].name, view))
        follow = _following(
            home, runner, view, lambda new: [new.head.shared_by, *map(_size, new.nodes)]
        )
        remote = JoinedHost(home, runner, follow)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(
                serve_identity(
                    home.identity_socket, Keys(home).identity, way_in if _is_shared(view) else None
                )
            )
            tasks.create_task(remote.keep_certified())
            await remote.stay_attached()


@contextlib.asynccontextmanager
async def _node(home: Home, name: str, island: Island) -> AsyncIterator[Runner]:
    spool = home.spool / name
    node = LocalNode(name, spool, home.log(f"deploy-{name}"), hardware_of(name, island, spool))
    with contextlib.closing(node):
        if not (_is_shared(island) and os.geteuid()):  # Root runs anybody's jobs by itself.
            yield node
            return
        from ccs.agent.colleagues.shared_node import SharedNode

        shared = SharedNode(node, spool)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(shared.serve_colleagues())
            yield shared


def _is_shared(island: Island) -> bool:
    """Colleagues know an island by its owner, so a host that another user has joined is not."""
    return island.head.shared_by == own_name()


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
        if _is_shared(island) and not os.geteuid():  # Other users cannot read root's home.
            runner.environment = {"CCS_SERVER": f"{SHARED}root"}
        elif island.head.addresses:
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
