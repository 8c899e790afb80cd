"""gRPC channels that reconnect quickly after a restart, and notice a host that has gone."""

from __future__ import annotations

import os

import grpc

HEAD_NAME = "head.ccs.internal"
"""Only heads' certificates have this name, so a head can be verified at any address."""

# gRPC's C core reads these at the first channel. `putenv` keeps them out of os.environ and jobs. By
# default, gRPC writes a line to stderr whenever a server ends a connection.
os.putenv("GRPC_VERBOSITY", os.environ.get("GRPC_VERBOSITY", "ERROR"))
# gRPC's own resolver knows only /etc/hosts and DNS, not the sources that nsswitch.conf adds.
os.putenv("GRPC_DNS_RESOLVER", os.environ.get("GRPC_DNS_RESOLVER", "native"))

_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    ("grpc.enable_channelz", 0),
    # The default back-off grows to two minutes, and channels to one address would share it.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 250),
    ("grpc.use_local_subchannel_pool", 1),
)
_OVER_A_NETWORK = (
    ("grpc.ssl_target_name_override", HEAD_NAME),
    ("grpc.min_reconnect_backoff_ms", 3000),  # This is really the time-out of a connection attempt.
    # A host that loses its power closes no connection. This finds out within six seconds.
    ("grpc.keepalive_time_ms", 2000),
    ("grpc.keepalive_timeout_ms", 4000),
    ("grpc.http2.ping_timeout_ms", 4000),
    ("grpc.http2.max_pings_without_data", 0),
)
EVERY_SERVER = (
    ("grpc.so_reuseport", 0),
    ("grpc.enable_channelz", 0),
    # Close silent connections. A client whose connection was idle dials again.
    ("grpc.server_handshake_timeout_ms", 10_000),
    ("grpc.max_connection_idle_ms", 120_000),
    # With 1,000 calls pending, gRPC would by default begin to cancel calls at random.
    ("grpc.server.max_pending_requests", 50_000),
    ("grpc.server.max_pending_requests_hard_limit", 60_000),
    # Clients ping every two seconds, and gRPC would hang up on more than one in five minutes.
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.http2.max_ping_strikes", 0),
)
PROBING_CALLERS = (
    ("grpc.keepalive_time_ms", 5000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
)
UNLIMITED_MESSAGES = ("grpc.max_receive_message_length", -1)
_LARGE_MESSAGES = ("grpc.max_receive_message_length", 256 * 1024 * 1024)


def channel(
    address: str, *, internal: bool = False, authority: bytes | None = None
) -> grpc.Channel:
    """Open a channel. `internal` is for calls between daemons, with messages of any size.

    With `authority`, an island's certificate in PEM, the channel uses TLS to that island's head.
    """
    if authority is None:
        return grpc.insecure_channel(address, _options(internal))
    credentials = grpc.ssl_channel_credentials(authority)
    return grpc.secure_channel(address, credentials, [*_options(internal), *_OVER_A_NETWORK])


def aio_channel(
    address: str,
    *,
    internal: bool = False,
    authority: bytes | None = None,
    identity: tuple[bytes, bytes] | None = None,
) -> grpc.aio.Channel:
    """Open an asyncio channel. `identity` is this host's certificate and key."""
    if authority is None:
        return grpc.aio.insecure_channel(address, _options(internal))
    certificate, key = identity or (None, None)
    credentials = grpc.ssl_channel_credentials(authority, key, certificate)
    return grpc.aio.secure_channel(address, credentials, [*_options(internal), *_OVER_A_NETWORK])


def _options(internal: bool) -> list[tuple[str, int | str]]:
    # The rate limiter serves clients in turn, and on a Unix socket only this tells them apart.
    name = ("grpc.primary_user_agent", f"ccs (pid {os.getpid()})")
    return [*_OPTIONS, name, UNLIMITED_MESSAGES if internal else _LARGE_MESSAGES]
