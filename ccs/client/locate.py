"""Which island a client talks to."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path

from ccs.config.home import Home
from ccs.config.locks import holder
from ccs.model.errors import InvalidInput
from ccs.model.notation import listing

_SITE_CONFIG = Path("/etc/ccs/client.toml")
_EXAMPLE = '[islands] and below it lab = "unix:/path/to/access.sock"'


@dataclass(frozen=True, slots=True)
class Location:
    address: str
    home: Home | None = None
    """Known if the island was found by its directory."""
    personal: bool = False
    """Nothing names another island, so this one may start by itself."""

    def seems_running(self) -> bool:
        """Whether an island that does not answer is worth waiting for."""
        if self.home is None:
            return os.path.exists(self.address.removeprefix("unix:"))
        return sys.platform == "linux" and holder(self.home, "island") is not None

    @property
    def absence(self) -> str:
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
) -> Location:
    """The first of: an argument, CCS_SERVER, CCS_HOME, a config's default, the default home."""
    if server:
        return _at(server, "The server")
    if home is not None:
        return _in(Home(home), personal=True)
    if not island and (server := os.environ.get("CCS_SERVER")):
        return _at(server, "CCS_SERVER")
    islands, default = _read_configs()
    name = island or (None if os.environ.get("CCS_HOME") else default)
    if name is None:
        return _in(Home.locate(), personal=default is None)
    if name not in islands:
        way_out = f"There is {listing(islands)}." if islands else f"Write {_EXAMPLE}."
        raise InvalidInput(
            f"No island is named {name!r} in {_user_config()} or {_SITE_CONFIG}. {way_out}"
        )
    if islands[name].startswith(("/", "~")):
        return _in(Home(islands[name]), personal=False)
    return _at(islands[name], f"The island {name!r}")


def _in(home: Home, *, personal: bool) -> Location:
    return Location(home.address("access"), home, personal)


def _at(address: str, source: str) -> Location:
    if not address.startswith("unix:") or not address.isprintable():
        raise InvalidInput(
            f"{source} is {address!r}, but islands listen only on Unix sockets. "
            "Write unix:/path/to/access.sock."
        )
    return Location(address)


def _user_config() -> Path:
    directory = os.environ.get("XDG_CONFIG_HOME", "")
    directory = directory if os.path.isabs(directory) else os.path.expanduser("~/.config")
    return Path(directory, "ccs", "client.toml")


def _read_configs() -> tuple[dict[str, str], str | None]:
    islands: dict[str, str] = {}
    default = None
    for path in filter(os.path.exists, (_SITE_CONFIG, _user_config())):
        import tomllib  # Most calls have no config, and need not pay for this.

        try:
            config = tomllib.loads(path.read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise InvalidInput(f"{path} cannot be read: {error}.") from None
        default, named = config.pop("default", default), config.pop("islands", {})
        if config:
            raise InvalidInput(f"{path} has the key {min(config)!r}. It takes default and islands.")
        if not isinstance(named, dict) or not all(isinstance(at, str) for at in named.values()):
            raise InvalidInput(f"In {path}, each island is one address. Write {_EXAMPLE}.")
        if not isinstance(default, str | None):
            raise InvalidInput(f'In {path}, default is a name. Write default = "lab".')
        islands |= named
    return islands, default
