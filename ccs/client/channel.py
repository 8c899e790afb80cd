"""The channel to an island, and the credentials that go with each call."""

from __future__ import annotations

import contextlib
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import grpc

from ccs.client.locate import Location
from ccs.config import shared_sockets
from ccs.config.client import is_pem
from ccs.config.text import read_text
from ccs.model.errors import InvalidInput, Unauthenticated, Unreachable
from ccs.rpc import channels
from ccs.rpc.callers import Metadata, bearing, on_behalf_of

_IDENTITY_SECONDS = 10
_MAX_TOKEN_LENGTH = 4096


class Route:
    def __init__(self, location: Location) -> None:
        self._location = location
        self._entry = location.entry
        self._host_token = ("", 0.0)
        """The host's last token, and when to get the next."""

    def channel(self) -> grpc.Channel:
        return channels.channel(self._target(), authority=self.authority)

    def aio_channel(self) -> grpc.aio.Channel:
        return channels.aio_channel(self._target(), authority=self.authority)

    def metadata(self) -> Metadata:
        """Ask anew for each attempt of a call, since a host's token soon expires."""
        user = self._location.user
        vouched = self._location.sharer and self._from_host(self._ask_sharer)
        token = (
            self._token or vouched or (self._entry.identity and self._from_host(self._ask_agent))
        )
        return (bearing(token) if token else ()) + (on_behalf_of(user) if user else ())

    def check(self, failure: grpc.RpcError) -> None:
        """Raise if trying again cannot help, although the status says that it may."""
        if "CERTIFICATE_VERIFY_FAILED" in (failure.details() or ""):
            raise Unreachable(
                f"What answers at {self._location.address} is not the island of this certificate "
                "authority. Check CCS_CA, or `ca` in the client config, and this host's clock."
            ) from None

    @cached_property
    def authority(self) -> bytes | None:
        if not self._location.is_remote:
            return None
        if not (ca := self._entry.ca):
            raise InvalidInput(
                f"{self._location.address} needs its island's certificate authority. "
                "Name the file in CCS_CA, or as `ca` in the client config."
            )
        text = ca if is_pem(ca) else _read(ca, "certificate authority")
        if "-----BEGIN CERTIFICATE-----" not in text:
            raise InvalidInput("CCS_CA, or `ca` in the client config, is no PEM certificate.")
        return text.encode(errors="replace")

    @cached_property
    def _token(self) -> str | None:
        file = self._entry.token_file
        if (token := self._entry.token or (_read(file, "token") if file else None)) is None:
            return None
        token = token.strip()
        if not (0 < len(token) <= _MAX_TOKEN_LENGTH and token.isascii() and token.isprintable()):
            raise InvalidInput("A token is one word, as `ccs token create` prints it.")
        return token

    def _from_host(self, ask: Callable[[], str]) -> str:
        token, renewal = self._host_token
        if time.time() < renewal:
            return token
        kind, _, text = ask().strip().partition(" ")
        if kind == "error":
            raise Unauthenticated(text)
        if kind != "token" and self._location.sharer:
            raise Unreachable(self._location.absence)
        if kind != "token":
            raise Unreachable(
                f"This host's agent does not answer at {self._entry.identity}, so the island "
                "cannot know who you are. Tell its administrator."
            )
        from ccs.model.access import IDENTITY_LIFETIME  # A personal island's calls never load it.

        self._host_token = text, time.time() + IDENTITY_LIFETIME / 5
        return text

    def _ask_agent(self) -> str:
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as link:
            link.settimeout(_IDENTITY_SECONDS)
            link.connect(self._entry.identity or "")
            return _lines_from(link)[0]
        return ""

    def _ask_sharer(self) -> str:
        """After the token, a shared island names its addresses and its certificate authority."""
        for link, owner in shared_sockets.islands():
            with contextlib.suppress(OSError, ValueError):
                if owner == self._location.sharer:
                    link.settimeout(_IDENTITY_SECONDS)
                    answer, addresses, *authority = _lines_from(link)
                    if is_pem(ca := "\n".join(authority)) and "/" not in addresses:
                        self._entry = replace(self._entry, addresses=(*addresses.split(),), ca=ca)
                        return answer
        return ""

    def _target(self) -> str:
        """Given several addresses, gRPC races them and takes the first that answers.

        Only the active head listens, so this finds it. Such a list must be numeric.
        """
        addresses = self._entry.addresses
        if len(addresses) == 1:
            return addresses[0]
        found = dict.fromkeys(pair for address in addresses for pair in _resolved(address))
        if not found:
            return addresses[0]
        if not any(":" in ip for ip, _ in found):
            return "ipv4:" + ",".join(f"{ip}:{port}" for ip, port in found)
        mapped = ((ip if ":" in ip else f"::ffff:{ip}", port) for ip, port in found)
        return "ipv6:" + ",".join(f"[{ip}]:{port}" for ip, port in mapped)


def _lines_from(link: socket.socket) -> list[str]:
    with link.makefile(errors="replace") as text:
        return text.read(4 * _MAX_TOKEN_LENGTH).split("\n")


def _resolved(address: str) -> list[tuple[str, str]]:
    host, _, port = address.rpartition(":")
    try:
        answers = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        return []
    return [(str(where[0]), port) for *_, where in answers]


def _read(path: str, what: str) -> str:
    try:
        return read_text(Path(path).expanduser(), most_mib=1)
    except InvalidInput as error:
        raise InvalidInput(f"The {what} in {path} is of no use. {error}") from None
