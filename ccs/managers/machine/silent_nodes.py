"""Tracks what may still run on remote nodes whose agents are away but still hold a lease."""

from collections.abc import Iterable

from ccs.managers.machine.agent_link import AgentLink
from ccs.model.machine import AgentKind, Island


class SilentNodes:
    def __init__(self, island: Island) -> None:
        self._ids: dict[str, set[int]] = {}
        self._unknown = {node.name for node in island.nodes if node.agent is AgentKind.REMOTE}
        """These nodes have not reported to this machine manager, so they may run anything."""

    def add(self, link: AgentLink) -> None:
        if link.address:
            self._ids |= {node: {key[0] for key in link.running} for node in link.nodes}

    def drop(self, nodes: Iterable[str]) -> None:
        for node in nodes:
            self._ids.pop(node, None)
            self._unknown.discard(node)

    def drop_unknown(self, timed_out: set[str]) -> None:
        """Stop waiting for the nodes that an earlier machine manager saw time out."""
        self._unknown -= timed_out

    def may_run(self, id: int) -> bool:
        return bool(self._unknown) or any(id in ids for ids in self._ids.values())
