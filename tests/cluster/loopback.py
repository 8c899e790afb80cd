"""A cluster of one user on this host: each of its hosts is a home, and all meet on loopback."""

import json
from collections.abc import Callable

from ccs.admin.cluster import free_ports
from tests.harness import LiveIsland, wait_for

_CONFIG = """\
name = "lab"

[head]
addresses = ["127.0.0.1"]
port = {port}
{head}
"""


class Loopback:
    """`start` is the fixture `start_island`. `config` may begin with further keys of [head]."""

    def __init__(self, start: Callable[..., LiveIsland], config: str = "") -> None:
        self._start = start
        self.port = free_ports()
        self.head = start(up=False)
        self.write_config(config)
        founded = self.head.ccs("admin", "init", "--config", self.head.config, "--json")
        self.invitation = json.loads(founded.stdout)["invitation"]

    def write_config(self, config: str) -> None:
        self.head.config.write_text(_CONFIG.format(port=self.port, head=config))

    def invite(self, *options: str) -> str:
        return json.loads(self.head.ccs("admin", "invite", "--json", *options).stdout)["invitation"]

    def host(self, invitation: str | None = None) -> LiveIsland:
        """One that has yet to join."""
        host = self._start(up=False)
        host.env["CCS_INVITATION"] = invitation or self.invitation
        return host

    def join(self, name: str, *options: str, invitation: str | None = None) -> LiveIsland:
        host = self.host(invitation)
        host.ccs("agent", "join", "--name", name, *options)
        del host.env["CCS_INVITATION"]
        return host

    def add_node(self, name: str) -> LiveIsland:
        host = self.join(name)
        wait_for(lambda: self.nodes()[name]["up"])
        return host

    def nodes(self) -> dict[str, dict]:
        return {node["name"]: node for node in self.head.json("nodes")}
