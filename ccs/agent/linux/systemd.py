"""Asks systemd through its commands. On a host without systemd, each of them just fails."""

import os

_CALL_SECONDS = 60


def is_running() -> bool:
    return os.access("/run/systemd/system", os.F_OK)


def is_shutting_down() -> bool:
    return call("systemctl", "is-system-running")[1] == "stopping"


def call(*command: str) -> tuple[bool, str]:
    """Run one of systemd's commands. Return whether it succeeded, and its output."""
    if not is_running():
        return False, ""
    import subprocess  # Loading it early would make each fork of a shepherd slower.

    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_CALL_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired):
        return False, ""
    return done.returncode == 0, done.stdout.decode(errors="replace").strip()
