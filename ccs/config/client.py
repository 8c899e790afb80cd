"""The client config: the islands that a host or a user knows, and how each is reached."""

import contextlib
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ccs.config.home import write_atomically
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.notation import listing

EXAMPLE = '[islands.lab] and below it addresses = ["head:7410"]'


@dataclass(frozen=True, slots=True)
class Entry:
    addresses: tuple[str, ...]
    """Of the head and its standbys. Or just one: `unix:PATH`, or an island's directory."""
    ca: str | None = None
    """The island's certificate authority, as PEM text or a path."""
    identity: str | None = None
    """The socket at which this host vouches for its users."""
    token: str | None = field(default=None, repr=False)
    token_file: str | None = None

    def environment(self) -> dict[str, str]:
        """With this, a client finds the island without a config."""
        values = {
            "CCS_SERVER": ",".join(self.addresses),
            "CCS_CA": self.ca,
            "CCS_IDENTITY": self.identity,
            "CCS_TOKEN": self.token,
        }
        return {name: value for name, value in values.items() if value}


_KEYS = [each.name for each in fields(Entry)]


def site_config() -> Path:
    return Path(os.environ.get("CCS_CLIENT_CONFIG") or "/etc/ccs/client.toml")


def user_config() -> Path:
    directory = os.environ.get("XDG_CONFIG_HOME", "")
    directory = directory if os.path.isabs(directory) else os.path.expanduser("~/.config")
    return Path(directory, "ccs", "client.toml")


def read_entries(*paths: Path) -> tuple[dict[str, Entry], str | None]:
    """The islands by name, and the default's name. A later file wins."""
    entries: dict[str, Entry] = {}
    default = None
    for path in filter(os.path.exists, paths):
        config = _document(path)
        default, named = config.pop("default", default), config.pop("islands", {})
        if config:
            raise InvalidInput(f"{path} has the key {min(config)!r}. It takes default and islands.")
        if not isinstance(named, dict):
            raise InvalidInput(f"In {path}, each island has a table. Write {EXAMPLE}.")
        if not isinstance(default, str | None):
            raise InvalidInput(f'In {path}, default is a name. Write default = "lab".')
        for name, table in named.items():
            entries[name] = _entry(table, f"In {path}, the island {name!r}", path.parent)
    return entries, default


def write_entry(path: Path, name: str, entry: Entry, *, make_default: bool = True) -> None:
    """Add or replace one island. `make_default` yields to a default that the file has."""
    entries, default = read_entries(path)
    entries[name] = entry
    default = default or (name if make_default else None)
    is_secret = any(it.token for it in entries.values())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CcsError(f"{path.parent} cannot be made: {error.strerror}.") from error
    write_atomically(path, as_toml(entries, default), 0o600 if is_secret else 0o644)


def as_toml(entries: dict[str, Entry], default: str | None) -> str:
    from ccs.config.toml import as_key, as_value  # Few calls write one.

    def written(value: str | tuple[str, ...]) -> str:
        is_block = isinstance(value, str) and is_pem(value) and not set(value) & set("'\r")
        return f"'''\n{value}'''" if is_block else as_value(value)

    lines = [f"default = {as_value(default)}", ""] if default else []
    for name, entry in entries.items():
        lines.append(f"[islands.{as_key(name)}]")
        lines += (f"{key} = {written(value)}" for key in _KEYS if (value := getattr(entry, key)))
        lines.append("")
    return "\n".join(lines)


def is_pem(text: str) -> bool:
    return "-----BEGIN" in text


def _document(path: Path) -> dict[str, Any]:
    import tomllib  # Most calls have no config, and need not pay for this.

    with contextlib.suppress(OSError, ValueError, RecursionError):
        return tomllib.loads(path.read_text("utf-8-sig"))
    from ccs.config.document import read_toml  # It takes more and explains more, but loads slowly.

    try:
        return read_toml(path)
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None


def _entry(table: object, where: str, directory: Path) -> Entry:
    if isinstance(table, str):
        table = {"addresses": table}
    values = dict(table) if isinstance(table, dict) else {}
    if unknown := values.keys() - _KEYS:
        raise InvalidInput(f"{where} has the key {min(unknown)!r}. It takes {listing(_KEYS)}.")
    addresses = values.pop("addresses", None)
    addresses = addresses if isinstance(addresses, list) else [addresses]
    if not addresses or not all(_is_text(address) and address.strip() for address in addresses):
        raise InvalidInput(f"{where} needs its addresses. Write {EXAMPLE}.")
    for key, value in values.items():
        if not _is_text(value):
            raise InvalidInput(f"{where} needs its {key} in quotes.")
        if key != "token" and not is_pem(value):
            values[key] = str(directory / os.path.expanduser(value))
    return Entry(tuple(addresses), **values)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and "\0" not in value
