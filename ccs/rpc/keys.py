"""A host's keys and certificates, as files. `certificates` makes them, and is slow to load."""

import hmac
from functools import lru_cache
from pathlib import Path

import grpc

from ccs.config.cluster_config import ClusterConfig
from ccs.config.home import Home
from ccs.config.watch import edition
from ccs.model.errors import CcsError, Refused, Unauthenticated
from ccs.model.head import Member
from ccs.model.machine import Island


class Keys:
    def __init__(self, home: Home) -> None:
        self.home = home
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
        """Derive a secret that all heads share, and that no other host knows."""
        return hmac.digest(read(self.authority_key), purpose.encode(), "sha256")

    def server_credentials(self, *, mutual: bool) -> grpc.ServerCredentials:
        authority = read(self.authority)
        chain = read(self.server_certificate) + authority  # A joining host lacks the authority.
        return grpc.ssl_server_credentials(
            [(read(self.key), chain)], authority if mutual else None, mutual
        )

    def member(self, island: Island, certificate: bytes) -> Member:
        """Return the member that a certificate, in PEM or DER, currently identifies."""
        from ccs.rpc.certificates import verified

        return self.member_with_key(island, *verified(certificate, read(self.authority)))

    def member_with_key(self, island: Island, name: str, key: str) -> Member:
        member = island.head.member(name)
        if member and member.key == key:
            return member
        # An agent kills its jobs when told of a revocation, so this case needs another error.
        if (name, key) in _unconfirmed(self.home, edition(self.home)):
            raise Refused(
                f"The island was restored from a backup, and cannot tell if the host {name} has "
                f"been revoked since. `ccs admin readmit {name}` on the head lets it in."
            )
        raise revoked(name)


@lru_cache(maxsize=1)  # Each host that waits asks once a second.
def _unconfirmed(home: Home, edition: str) -> set[tuple[str, str]]:
    cluster_config = ClusterConfig.load(home)
    names = set(cluster_config.unconfirmed)
    return {(member.name, member.key) for member in cluster_config.members if member.name in names}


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
