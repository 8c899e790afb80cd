"""Which island a client talks to, and with which credentials."""

import os
import re
import sys
from dataclasses import dataclass, replace

from ccs.config import shared_sockets
from ccs.config.client import EXAMPLE, SHARED, Entry, read_entries, site_config, user_config
from ccs.config.home import Home
from ccs.config.locks import holder
from ccs.model.errors import InvalidInput
from ccs.model.notation import listing

_HOST_AND_PORT = r"(\[[0-9A-Fa-f:.]+\]|[\w.-]+):(\d{1,5})"


@dataclass(frozen=True, slots=True)
class Location:
    entry: Entry
    home: Home | None = None
    """The home is known if the island was found by its directory."""
    personal: bool = False
    """True if nothing names another island, so that this one may start by itself."""
    user: str | None = None
    """The user to act for."""
    agent_home: Home | None = None
    """On a shared island without root, the home of a colleague's own agent."""

    @property
    def sharer(self) -> str | None:
        """The user who shares the island on this host, if it is such an island."""
        return self.address.removeprefix(SHARED) if self.address.startswith(SHARED) else None

    @property
    def address(self) -> str:
        return ",".join(self.entry.addresses)

    @property
    def is_remote(self) -> bool:
        return not self.entry.addresses[0].startswith("unix:")

    def seems_running(self) -> bool:
        """Whether an island that does not answer is worth waiting for."""
        if self.is_remote:
            return True  # Its head may be restarting, or a standby taking over.
        if self.home is None:
            return os.path.exists(self.address.removeprefix("unix:"))
        return sys.platform == "linux" and holder(self.home, "island") is not None

    @property
    def absence(self) -> str:
        if self.sharer:
            return (
                f"The island that {self.sharer} shares is not running on this host. Ask "
                f"{self.sharer} to run `ccs up`. With CCS_HOME set, you can have one of your own."
            )
        if self.home is None:
            return (
                f"No island answers at {self.address}. "
                "Check CCS_SERVER or --island, or ask its administrator."
            )
        return f"The island in {self.home.path} is not running. `ccs up` starts it."


def locate(
    island: str | None = None,
    server: str | None = None,
    home: str | os.PathLike[str] | None = None,
    *,
    token: str | None = None,
    ca: str | os.PathLike[str] | None = None,
    user: str | None = None,
) -> Location:
    """Find the island by an argument, CCS_SERVER, CCS_HOME, a config's default, or default home."""
    found = _find(island, server, home)
    if not (island or server or home):  # CCS_TOKEN is only for the default island.
        token = token or os.environ.get("CCS_TOKEN")
    entry = replace(
        found.entry, token=token or found.entry.token, ca=os.fspath(ca) if ca else found.entry.ca
    )
    return replace(found, entry=entry, user=user)


def known_islands() -> list[str]:
    return list(read_entries(site_config(), user_config())[0])


def _find(island: str | None, server: str | None, home: str | os.PathLike[str] | None) -> Location:
    found = _find_address(island, server, home)
    if (owner := found.sharer) is None or found.agent_home:
        return found
    if not re.fullmatch(r"[\w.@$-]{1,64}", owner):
        raise InvalidInput(f"{found.address[:200]!r} names no user. Write {SHARED}NAME.")
    from ccs.config.current_user import own_name  # The SDK also runs where that has no `pwd`.

    # Root's agent can run anybody's jobs, and could read them anyway.
    has_own_agent = owner not in ("root", own_name())
    return replace(found, agent_home=Home.for_colleague_of(owner) if has_own_agent else None)


def _find_address(
    island: str | None, server: str | None, home: str | os.PathLike[str] | None
) -> Location:
    if server:
        return Location(_at(server, "The server"))
    if home is not None:
        return _in(Home(home), personal=True)
    if not island and (server := os.environ.get("CCS_SERVER")):
        entry = _at(server, "CCS_SERVER")
        ca, identity = os.environ.get("CCS_CA"), os.environ.get("CCS_IDENTITY")
        return Location(replace(entry, ca=ca or entry.ca, identity=identity or entry.identity))
    entries, default = read_entries(site_config(), user_config())
    name = island or (None if os.environ.get("CCS_HOME") else default)
    if name is None:
        own = _in(Home.locate(), personal=default is None)
        return (own.personal and _shared_instead_of(own)) or own
    if name not in entries and name in shared_sockets.owners():
        return Location(Entry((SHARED + name,)))
    if name not in entries:
        way_out = f"There is {listing(entries)}." if entries else f"Write {EXAMPLE}."
        raise InvalidInput(
            f"No island is named {name!r} in {user_config()} or {site_config()}. {way_out}"
        )
    entry = entries[name]
    if entry.addresses[0].startswith(("/", "~")):
        return _in(Home(entry.addresses[0]), personal=False)
    _check(entry.addresses, f"The island {name!r}")
    return Location(entry)


def _shared_instead_of(own: Location) -> Location | None:
    """A user who has no island, or only one that started by itself and has ended, uses this."""
    home = own.home
    if home is None or os.environ.get("CCS_HOME"):
        return None
    if home.snapshot.exists() and (not home.lease.exists() or own.seems_running()):
        return None
    owners = shared_sockets.owners()
    # Root uses another user's island only if it names that.
    owners = ["root"] if "root" in owners else owners if os.geteuid() else []
    if len(owners) > 1:
        raise InvalidInput(
            f"{listing(owners)} each share an island on this host. "
            f"Choose whom you trust with the plan, as in: ccs up --island {owners[0]}"
        )
    return Location(Entry((SHARED + owners[0],))) if owners else None


def _in(home: Home, *, personal: bool) -> Location:
    """Locate a home's island. The home of a joined host leads to the island that it joined."""
    joined, name = read_entries(home.path / "client.toml")
    if name in joined and holder(home, "access") is None:
        is_colleague = joined[name].addresses[0].startswith(SHARED)
        return Location(joined[name], agent_home=home if is_colleague else None)
    return Location(Entry((home.address("access"),)), home, personal)


def _at(server: str, source: str) -> Entry:
    """Make an entry for `server`, with the credentials of any configured island at that address."""
    if server.startswith(("unix:", SHARED)):
        _check((server,), source)
        return Entry((server,))
    addresses = tuple(address.strip() for address in server.split(","))
    _check(addresses, source)
    entries = read_entries(site_config(), user_config())[0].values()
    known = (entry for entry in entries if set(addresses) <= set(entry.addresses))
    return replace(next(known, Entry(())), addresses=addresses)


def _check(addresses: tuple[str, ...], source: str) -> None:
    for address in addresses:
        if address.startswith(("unix:", SHARED)):
            if address.isprintable() and len(addresses) == 1:
                continue
        elif (match := re.fullmatch(_HOST_AND_PORT, address, re.ASCII)) and int(match[2]) < 2**16:
            continue
        raise InvalidInput(
            f"{source} has the address {address[:200]!r}. "
            "Write HOST:PORT for each head, or one unix:/path/to/access.sock."
        )
