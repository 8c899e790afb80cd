"""`python -m ccs.agent HOME NODE`, or `HOME --emulated` for all emulated nodes at once."""

import contextlib
import sys

from ccs.agent.emulated import EmulatedNodes
from ccs.agent.hardware import hardware_of
from ccs.agent.local import LocalNode
from ccs.agent.uplink import stay_attached
from ccs.config.home import Home
from ccs.model.errors import InvalidInput
from ccs.model.machine import AgentKind
from ccs.rpc.server import run_daemon


async def emulate(home: Home) -> None:
    island = home.island()
    names = [node.name for node in island.nodes if node.agent is AgentKind.EMULATED]
    await stay_attached(home.address("machine"), EmulatedNodes(names))


async def run_jobs(home: Home, name: str) -> None:
    island = home.island()
    if not any(node.name == name for node in island.nodes):
        raise InvalidInput(f"The island has no node {name}. Add it to the config.")
    hardware = hardware_of(name, island)
    node = LocalNode(name, home.spool / name, home.log(f"deploy-{name}"), hardware)
    with contextlib.closing(node):
        await stay_attached(home.address("machine"), node)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [_, "--emulated"]:
            run_daemon("agent-emulated", emulate)
        case [_, name]:
            run_daemon(f"agent-{name}", lambda home: run_jobs(home, name))
        case _:
            sys.exit(
                "Usage: python -m ccs.agent HOME (NODE | --emulated). `ccs up` does it for you."
            )
