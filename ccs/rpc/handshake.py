"""The version of the protocols between daemons."""

from typing import Final

from ccs.model.errors import Refused
from ccs.rpc.internal.agent_pb2 import PROTOCOL_VERSION

VERSION: Final = 1


def check_version(peer: str, version: int) -> None:
    """Refuse a peer of another version. After an upgrade, only some may have restarted."""
    if version != VERSION:
        raise Refused(
            f"The {peer} manager speaks version {version}, not {VERSION}. Run `ccs restart`."
        )


def check_agent_version(version: int) -> None:
    if version != PROTOCOL_VERSION:
        raise Refused(
            f"The agent speaks version {version} and the island version {PROTOCOL_VERSION}. "
            "Install the same ccs on both, and restart them."
        )
