"""An island with TLS on loopback, emulated nodes, and people who call it with tokens."""

import contextlib
import os
import pwd
from collections.abc import Callable

from ccs import Client
from ccs.agent.connection.identity import sign
from ccs.rpc.keys import Keys
from tests.cluster.loopback import Loopback
from tests.harness import LiveIsland
from tests.needs import need

_CONFIG = """
[access]
administrators = ["{admin}"]
operators = ["{operator}"]
{access}

[planning]
kill_grace = "1s"

[[partitions]]
name = "private"
accounts = ["vip"]

[[partitions]]
name = "main"
default_time = "1h"
sharing = "whole-node"

[[nodes]]
names = "p1"
partition = "private"
cpus = 2
memory = "2G"
agent = "emulated"

[[nodes]]
names = "n[1-8]"
partition = "main"
cpus = 2
memory = "2G"
gpus = 1
agent = "emulated"
"""


class Site:
    """Nothing is run, so the system's own users can play the people, and no test needs root."""

    def __init__(self, start: Callable[..., LiveIsland]) -> None:
        names = sorted({it.pw_name for it in pwd.getpwall() if it.pw_uid not in (0, os.getuid())})
        need(len(names) >= 4, "four Unix users of any kind")
        self.ada, self.bob, self.operator, self.admin = names[:4]
        self.cluster = Loopback(start, self._config(""))
        self.head = self.cluster.head
        self.owner = self.head.client()
        self.address = f"127.0.0.1:{self.cluster.port}"
        self.authority = Keys(self.head.home).authority
        self.clients = contextlib.ExitStack()

    def reload(self, access: str = "") -> None:
        self.cluster.write_config(self._config(access))
        self.head.ccs("admin", "reload")

    def token(self, user: str, scopes: str = "submit,tokens", **options) -> str:
        return self.owner.access.create_token("test", user=user, scopes=scopes, **options).secret

    def client(self, token: str | None, user: str | None = None) -> Client:
        client = Client(server=self.address, ca=self.authority, token=token, user=user)
        return self.clients.enter_context(client)

    def as_user(self, user: str, scopes: str = "submit,tokens") -> Client:
        return self.client(self.token(user, scopes))

    def _config(self, access: str) -> str:
        return _CONFIG.format(admin=self.admin, operator=self.operator, access=access)


def word_of(host: LiveIsland, user: str) -> str:
    """The token that this host's agent gives that user."""
    return sign(user, pwd.getpwnam(user).pw_uid, *Keys(host.home).identity())
