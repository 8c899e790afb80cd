"""Joining this host to a cluster. Its key is made here, and never leaves."""

import select
import socket
import time

import grpc

from ccs.admin import active_config, daemons, lifecycle
from ccs.agent.connection import membership
from ccs.config.cluster_config import ClusterConfig, check_host_name
from ccs.config.detect import host_name, this_machine
from ccs.config.home import Home, make_private, make_public, write_atomically
from ccs.config.locks import holder, holders
from ccs.config.snapshot import from_json
from ccs.model.errors import Refused, Unreachable
from ccs.model.head import Port
from ccs.model.machine import Island
from ccs.rpc import certificates
from ccs.rpc.channels import channel
from ccs.rpc.errors import error_from
from ccs.rpc.internal import joining_pb2 as pb
from ccs.rpc.internal.agent_pb2 import PROTOCOL_VERSION
from ccs.rpc.internal.joining_pb2_grpc import JoiningStub
from ccs.rpc.invitation import Invitation
from ccs.rpc.keys import Keys, read

_DIAL_SECONDS = 10
_ATTACH_SECONDS = 30


def join(
    home: Home,
    invitation: str,
    *,
    name: str | None = None,
    login: bool = False,
    address: str | None = None,
) -> Island:
    """Returns what this host now knows of the island. Safe to repeat. It starts no daemon.

    `address` is where a standby can be reached.
    """
    invited, keys = Invitation.parse(invitation), Keys(home)
    with lifecycle.exclusive(home):
        endpoint, authority = _find_head(invited)
        _check_free(home, authority)
        if keys.certificate.exists():
            name = name or certificates.name_of(read(keys.certificate))
        check_host_name(name := name or host_name())
        make_private(home.keys)
        if _is_revoked(keys, endpoint, authority):  # The old key may be in other hands.
            lifecycle.stop_daemons(home)
            for file in (
                keys.certificate,
                keys.key,
                keys.authority_key,
                home.cluster_config,
                home.snapshot,
                home.config_link,
            ):
                file.unlink(missing_ok=True)
        if not keys.key.exists():  # Keep the key, so that a lost answer can be asked for again.
            write_atomically(keys.key, certificates.new_key(), 0o600)
        asked = pb.JoinRequest(
            version=PROTOCOL_VERSION,
            secret=invited.secret,
            request=certificates.new_request(name, read(keys.key)),
            address=address or "",
        )
        if not (login or invited.is_for_a_standby):
            here = this_machine()
            asked.cpus, asked.memory_mib = here.cpus, here.memory_mib
            asked.gpus.extend(pb.JoiningGpu(model=m, memory_mib=size) for m, size in here.gpus)
        with channel(endpoint, authority=authority) as head:
            try:
                answer = JoiningStub(head).Join(
                    asked, timeout=daemons.AMEND_SECONDS, wait_for_ready=True
                )
            except grpc.RpcError as error:
                raise error_from(error) from None

        write_atomically(keys.authority, authority)
        write_atomically(keys.certificate, answer.certificate)
        home.newest_epoch.unlink(missing_ok=True)
        was_a_head = home.cluster_config.exists()
        if answer.charter and not was_a_head:
            _become_standby(home, answer)
        view = membership.save_view(home, answer.view)
        if holders(home) and not was_a_head:  # Only a head's daemons keep running.
            lifecycle.stop_daemons(home)
        if not holder(home, "agent"):
            home.contact.unlink(missing_ok=True)
        return view


def start(home: Home) -> None:
    """Start this host's daemons, and return when its agent has reached the head."""
    lifecycle.up(home, active_config.remembered_config(home))
    deadline = time.monotonic() + _ATTACH_SECONDS
    while not contact(home):
        if time.monotonic() > deadline:
            raise Unreachable(
                f"This host has joined, but its agent cannot reach "
                f"{' or '.join(home.view().head.endpoints(Port.AGENTS))}. It goes on trying. "
                f"Is a firewall in the way, or is a clock wrong? Its log is {home.log('agent')}"
            )
        time.sleep(0.05)


def contact(home: Home) -> str | None:
    """Return the head that this host's agent is attached to."""
    try:
        return home.contact.read_text() if holder(home, "agent") else None
    except FileNotFoundError:
        return None


def _find_head(invited: Invitation) -> tuple[str, bytes]:
    """Return the listening head and the authority's certificate, without sending the secret."""
    troubles = []
    for address in invited.head.addresses:
        endpoint = invited.head.endpoint(address, Port.JOINING)
        try:
            chain = _certificate_chain(address, invited.head.port + Port.JOINING)
        except (OSError, OverflowError, UnicodeError) as error:
            troubles.append(f"{endpoint}: {getattr(error, 'strerror', None) or error}")
            continue
        for certificate in chain:
            if certificates.fingerprint_of(certificate).startswith(invited.fingerprint):
                return endpoint, certificate
        troubles.append(f"{endpoint}: It is not the island that made this invitation")
    raise Unreachable(
        f"The head cannot be reached ({'; '.join(troubles)}). "
        "Is it up, does its name resolve here, and is the port open?"
    )


def _certificate_chain(host: str, port: int) -> list[bytes]:
    """Return a server's certificates unverified. The caller compares their fingerprints."""
    from cryptography.hazmat.primitives.serialization import Encoding
    from OpenSSL import SSL

    context = SSL.Context(SSL.TLS_CLIENT_METHOD)
    context.set_alpn_protos([b"h2"])
    with socket.create_connection((host, port), _DIAL_SECONDS) as plain:
        tls = SSL.Connection(context, plain)
        tls.set_connect_state()
        while True:
            try:
                tls.do_handshake()
            except SSL.WantReadError:  # pyOpenSSL does not wait for the socket's timeout.
                if not select.select([plain], [], [], _DIAL_SECONDS)[0]:
                    raise TimeoutError("The TLS handshake timed out") from None
            except SSL.Error as error:
                raise ConnectionError("The TLS handshake failed") from error
            else:
                chain = tls.get_peer_cert_chain(as_cryptography=True) or ()
                return [each.public_bytes(Encoding.PEM) for each in chain]


def _is_revoked(keys: Keys, endpoint: str, authority: bytes) -> bool:
    if not keys.certificate.exists():
        return False
    with channel(endpoint, authority=authority) as head:
        try:
            JoiningStub(head).Renew(membership.renewal(keys), timeout=_DIAL_SECONDS)
        except grpc.RpcError as error:
            if error.code() is grpc.StatusCode.UNAUTHENTICATED:
                return True
            if not isinstance(refusal := error_from(error), Refused):  # A restored head refuses.
                raise refusal from None
    return False


def _check_free(home: Home, authority: bytes) -> None:
    known = Keys(home).authority
    if known.exists() and read(known) != authority:
        raise Refused(
            f"This host is in another cluster. To leave that, run `ccs down --kill`, and delete "
            f"{home.state} and {home.client_config}."
        )
    if home.snapshot.exists() and not known.exists():
        raise Refused(
            f"{home.path} holds an island of its own. Set CCS_HOME to another directory, or run "
            f"`ccs down` and delete {home.state}."
        )


def _become_standby(home: Home, answer: pb.JoinResponse) -> None:
    cluster_config = from_json(ClusterConfig, answer.charter)
    write_atomically(Keys(home).authority_key, answer.authority_key, 0o600)
    make_public(home.settings)
    write_atomically(home.config_file, cluster_config.file.encode("latin-1"), 0o600)
    active_config.remember_config(home, home.config_file)
    cluster_config.save(home)
