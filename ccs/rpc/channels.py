"""Channels that come back quickly when a manager has restarted."""

import grpc

_OPTIONS = (
    ("grpc.enable_http_proxy", 0),
    # The default back-off grows to two minutes, and channels to one address would share it.
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 250),
    ("grpc.use_local_subchannel_pool", 1),
)
UNLIMITED_MESSAGES = ("grpc.max_receive_message_length", -1)
_LARGE_MESSAGES = ("grpc.max_receive_message_length", 256 * 1024 * 1024)


def channel(address: str, *, internal: bool = False) -> grpc.Channel:
    """`internal` is for calls between daemons, whose messages may have any size."""
    return grpc.insecure_channel(address, _options(internal))


def aio_channel(address: str, *, internal: bool = False) -> grpc.aio.Channel:
    return grpc.aio.insecure_channel(address, _options(internal))


def _options(internal: bool) -> list[tuple[str, int]]:
    return [*_OPTIONS, UNLIMITED_MESSAGES if internal else _LARGE_MESSAGES]
