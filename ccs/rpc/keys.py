"""A host's keys and certificates, as files. `certificates` makes them, and is slow to load."""

import hmac
from pathlib import Path

import grpc

from ccs.config.home import Home
from ccs.model.errors import CcsError, Unauthenticated
from ccs.model.head import Member
from ccs.model.machine import Island


class Keys:
    def __init__(self, home: Home) -> None:
        self.authority = home.keys / "ca.pem"
        self.certificate = home.keys / "host.pem"
        self.key = home.keys / "host.key"
        # Only heads have these.
        self.authority_key = home.keys / "ca.key"
        self.server_certificate = home.keys / "server.pem"

    def identity(self) -> tuple[bytes, bytes]:
        """This host's newest certificate, and its key."""
        return read(self.certificate), read(self.key)

    def secret(self, purpose: str) -> bytes:
        """One that all heads share, and no other host knows."""
        return hmac.digest(read(self.authority_key), purpose.encode(), "sha256")

    def server_credentials(self, *, mutual: bool) -> grpc.ServerCredentials:
        authority = read(self.authority)
        chain = read(self.server_certificate) + authority  # A joining host has yet to get it.
        return grpc.ssl_server_credentials(
            [(read(self.key), chain)], authority if mutual else None, mutual
        )

    def member(self, island: Island, certificate: bytes) -> Member:
        """The host that a certificate, in PEM or DER, stands for now."""
        from ccs.rpc.certificates import verified

        name, key = verified(certificate, read(self.authority))
        member = island.head.member(name)
        if member is None or member.key != key:
            raise revoked(name)
        return member


def revoked(name: str) -> Unauthenticated:
    return Unauthenticated(
        f"The host {name} was revoked. To join again, it needs a new invitation: "
        "`ccs admin invite` on the head prints one."
    )


def read(file: Path) -> bytes:
    try:
        return file.read_bytes()
    except OSError as error:
        raise CcsError(
            f"{file} cannot be read: {error.strerror}. "
            "`ccs admin init` makes a head's keys, and `ccs agent join` another host's."
        ) from error
