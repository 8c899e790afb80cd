"""The version of the protocols between managers."""

from typing import Final

from ccs.model.errors import Refused

VERSION: Final = 1


def check_version(peer: str, version: int) -> None:
    """After an upgrade, one manager can be restarted with new code while the others run the old."""
    if version != VERSION:
        raise Refused(
            f"The {peer} manager speaks version {version}, not {VERSION}. Run `ccs restart`."
        )
