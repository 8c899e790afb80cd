"""The client config: the islands that a host or a user knows, and how each is reached."""

import contextlib
import os
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ccs.config.home import write_atomically
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.notation import listing

SHARED = "shared:"
"""An address of this form names the user who shares an island on this host."""
EXAMPLE = '[islands.lab] and below it addresses = ["head:7410"]'


@dataclass(frozen=True, slots=True)
class Entry:
    addresses: tuple[str, ...]
    """The head and its standbys, or a single `unix:PATH` or island directory."""
    ca: str | None = None
    """The island's certificate authority, as PEM text or a path."""
    identity: str | None = None
    """The socket at which this host vouches for its users."""
    token: str | None = field(default=None, repr=False)
    token_file: str | None = None

    def environment(self) -> dict[str, str]:
        """Return the variables with which a client finds the island without a config."""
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
    """Return the islands by name, and the default's name. Later files take precedence."""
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


def write_entry(path: Path, name: str, entry: Entry) -> None:
    """Add or replace one island. It becomes the default, unless the file has one."""
    entries, default = read_entries(path)
    entries[name] = entry
    is_secret = any(it.token for it in entries.values())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CcsError(f"{path.parent} cannot be made: {error.strerror}.") from error
    write_atomically(path, as_toml(entries, default or name), 0o600 if is_secret else 0o644)


def as_toml(entries: dict[str, Entry], default: str | None) -> str:
    import tomli_w  # Few commands write a config, so the others do not load this.

    islands = {
        name: {key: value for key in _KEYS if (value := getattr(entry, key))}
        for name, entry in entries.items()
    }
    document = ({"default": default} if default else {}) | {"islands": islands}
    # A certificate reads better as a block of lines, but a block would lose a carriage return.
    return tomli_w.dumps(document, multiline_strings="\\r" not in repr(document))


def is_pem(text: str) -> bool:
    return "-----BEGIN" in text


def _document(path: Path) -> dict[str, Any]:
    import tomllib  # Most calls have no config, and need not pay for this.

    from ccs.config.text import read_text

    with contextlib.suppress(InvalidInput, ValueError, RecursionError):
        return tomllib.loads(read_text(path, most_mib=16))
    from ccs.config.toml_reader import read_toml  # This reader explains errors, but loads slowly.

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
