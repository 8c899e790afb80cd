"""A colleague's own agent. It attaches to each node that the island's owner has on this host."""

import asyncio
import contextlib
import logging
import pwd
import socket
from typing import NoReturn

from ccs.agent.colleagues.frames import Frames
from ccs.agent.colleagues.greeting import hardware_in, harmless
from ccs.agent.colleagues.sealed_node import SealedNode
from ccs.agent.connection.uplink import Uplink
from ccs.config import shared_sockets
from ccs.config.home import Home, write_atomically
from ccs.model.errors import CcsError, Refused
from ccs.model.isolation import Isolation
from ccs.model.machine import Island
from ccs.rpc.daemon import start_over
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal.colleague_pb2 import Greeting
from ccs.rpc.seal import Seal

log = logging.getLogger(__name__)

_LOOK_SECONDS = 1
_FIRST_SECONDS = 5


class OwnAgent:
    def __init__(self, home: Home, owner: str) -> None:
        self._home, self._owner, self._seal = home, owner, Seal(home.seal)
        self._nodes: dict[str, tuple[Greeting, SealedNode]] = {}
        self._tried: set[str] = set()
        """The addresses that are attached, or are not the owner's."""

    async def run(self) -> NoReturn:
        self._seal.prune()
        self._home.agent_problem_file.unlink(missing_ok=True)
        try:
            async with asyncio.TaskGroup() as tasks:
                first = [asyncio.ensure_future(it.wait()) for it in self._dial(tasks)]
                if first:
                    await asyncio.wait(first, timeout=_FIRST_SECONDS)
                write_atomically(self._home.contact, f"{self._owner}'s island", durable=False)
                while True:
                    await asyncio.sleep(_LOOK_SECONDS)
                    self._dial(tasks)
        finally:
            for _, node in self._nodes.values():
                node.close()

    def _dial(self, tasks: asyncio.TaskGroup) -> list[asyncio.Event]:
        """Attach to each new node. Return events that are set once the nodes know of this agent."""
        there, attached = shared_sockets.addresses(shared_sockets.NODE), []
        self._tried &= there
        for address in there - self._tried:
            if found := shared_sockets.connect(address):
                self._tried.add(address)
                if self._is_owner(found[1]):
                    attached.append(asyncio.Event())
                    tasks.create_task(self._attach(address, found[0], attached[-1]))
                else:
                    found[0].close()
        return attached

    def _is_owner(self, uid: int) -> bool:
        with contextlib.suppress(KeyError):
            return pwd.getpwnam(self._owner).pw_uid == uid
        return False

    async def _attach(self, address: str, link: socket.socket, attached: asyncio.Event) -> None:
        frames = Frames(*await asyncio.open_unix_connection(sock=link), pb.ToAgent)

        def admit(message: pb.ToAgent) -> None:
            if message.lease_until:
                node.set_lease(message.lease_until)
            if message.complete:
                attached.set()

        try:
            node = self._node(Greeting.FromString(await frames.receive()))
            self._home.agent_problem_file.unlink(missing_ok=True)
            uplink = Uplink(node, self._seal.key_id)
            sending = asyncio.create_task(_send(uplink, frames))
            try:
                await uplink.serve(frames, admit)
            finally:
                sending.cancel()
        except Refused as refusal:
            log.warning("%s", refusal)
            write_atomically(self._home.agent_problem_file, str(refusal), durable=False)
            attached.set()
            address = ""  # That node is not tried again.
        except (OSError, EOFError, CcsError) as error:
            log.warning("A node's agent cannot be served: %s", error)
        finally:
            frames.cancel()
            self._tried.discard(address)

    def _node(self, greeting: Greeting) -> SealedNode:
        name = harmless(greeting.node)
        if greeting.version != pb.PROTOCOL_VERSION or not name:
            raise Refused(
                f"Your agent and the island of {self._owner} are of different releases of ccs. "
                "Upgrade the older one, and run `ccs restart` with it."
            )
        if name not in self._nodes:
            node = SealedNode(name, self._home.spool / name, hardware_in(greeting), self._seal)
            node.environment = {"CCS_HOME": str(self._home.path), "CCS_SERVER": ""}
            isolation = Isolation(greeting.cgroups, greeting.processes_per_cpu)
            node.configure(Island(self._owner, (), (), isolation=isolation))
            self._nodes[name] = greeting, node
        if self._nodes[name][0] != greeting:
            start_over()
        return self._nodes[name][1]


async def _send(uplink: Uplink, frames: Frames[pb.ToAgent]) -> None:
    async for batch in uplink.batches():
        frames.send(batch)
