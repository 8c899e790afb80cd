"""Finds the nodes that can run a user's jobs.

An agent that is not root runs only its own user's jobs. On a shared island it passes a colleague's
on to that colleague's own agent, which must have the key that they were sealed with.
"""

import asyncio
import contextlib
import os
import time
from typing import TYPE_CHECKING

import grpc

from ccs.managers.access.user_lookup import island_owner, uid_of
from ccs.model.errors import Refused
from ccs.model.hosts import fold_hosts
from ccs.model.machine import AgentKind, Island
from ccs.rpc.internal.agent_pb2 import ListAgentsRequest
from ccs.rpc.v1.request_pb2 import Demand

if TYPE_CHECKING:
    from ccs.rpc.internal.agent_pb2_grpc import FleetAsyncStub

_FRESH_SECONDS = 2
_RETURN_SECONDS, _AGAIN_SECONDS = 10, 0.2


class UsableNodes:
    def __init__(self, island: Island, fleet: "FleetAsyncStub") -> None:
        self._fleet = fleet
        self._remote_users: dict[str, str] = {}
        """For each remote node whose agent is not root, the user of that agent."""
        self._key_ids: dict[str, dict[str, str]] = {}
        """For each node of a shared island, the key of each colleague's agent there."""
        self.configure(island)

    def configure(self, island: Island) -> None:
        self._nodes, self._is_shared = island.nodes, bool(island.head.shared_by and os.getuid())
        self._local = [node.name for node in island.nodes if node.agent is AgentKind.LOCAL]
        self._remote = {node.name for node in island.nodes if node.agent is AgentKind.REMOTE}
        self._stale_at = 0.0

    async def refresh(self, user: str) -> None:
        """Ask the machine manager. An absent node keeps what its agent reported last."""
        is_colleague = self._is_shared and user != island_owner()  # The agent may be brand new.
        if not is_colleague and (not self._remote or time.monotonic() < self._stale_at):
            return
        before, give_up = self._nodes_of(user), time.monotonic() + _RETURN_SECONDS
        await self._ask()
        # After a restart of a node's agent, the colleagues' agents take a moment to find it again.
        while is_colleague and time.monotonic() < give_up:
            if (now := self._nodes_of(user)) and now >= before:
                break
            await asyncio.sleep(_AGAIN_SECONDS)
            await self._ask()

    def _nodes_of(self, user: str) -> set[str]:
        return {node for node, keys in self._key_ids.items() if user in keys}

    async def _ask(self) -> None:
        self._stale_at = time.monotonic() + _FRESH_SECONDS
        with contextlib.suppress(grpc.aio.AioRpcError):
            agents = await self._fleet.ListAgents(ListAgentsRequest(), timeout=1)
            self._key_ids |= {it.node: dict(it.key_ids) for it in agents.colleagues}
            away = self._remote_users.keys() - set(agents.attached)
            known = {node: self._remote_users[node] for node in away} | dict(agents.only_users)
            self._remote_users = {node: known[node] for node in known.keys() & self._remote}

    def restrict(self, demand: Demand, user: str, key_id: str | None = None) -> None:
        """Keep a job off the nodes that would fail it, or refuse it if that leaves none."""
        causes = self._causes(user)
        for node in causes.keys() & self._key_ids.keys():
            if cause := _lacks_agent(self._key_ids[node].get(user), key_id):
                causes[node] = cause
            else:
                del causes[node]
        if not causes:
            return
        partition = demand.partition
        wanted = list(demand.on) or [
            node.name
            for node in self._nodes
            if not partition or partition == node.partition or partition in node.also_in
        ]
        barred = [name for name in wanted if name in causes]
        if barred and (demand.on or len(barred) == len(wanted)):
            raise Refused(
                f"No job of {user} can run on {fold_hosts(barred)}: {causes[barred[0]]}. "
                "Choose other nodes, or ask an administrator."
            )
        demand.exclude.extend(sorted(set(barred).difference(demand.exclude)))

    def _causes(self, user: str) -> dict[str, str]:
        causes = {
            node: _serves_only(its_user)
            for node, its_user in self._remote_users.items()
            if its_user != user and node in self._remote
        }
        if self._local and user != island_owner():
            if os.getuid() != 0:
                causes |= dict.fromkeys(self._local, _serves_only(island_owner()))
            elif uid_of(user) is None:
                causes |= dict.fromkeys(self._local, "there is no such user there")
        return causes


def _serves_only(user: str) -> str:
    return f"the agent there is not root, and serves only {user}"


def _lacks_agent(its_key: str | None, key_id: str | None) -> str | None:
    """An offer has no command, and so no `key_id`."""
    if key_id == "":
        return "on a shared island, only a user's own `ccs` on one of its hosts can submit"
    if its_key is None:
        return "your own agent is not running there, which `ccs up` on that host starts"
    if key_id not in (None, its_key):
        return "your agent there has another key, so copy ~/.local/state/ccs/seal.d/key to it"
    return None
