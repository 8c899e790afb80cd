"""The notices that Slurm's commands print beside their results."""

import os
import sys


def printable(text: str) -> str:
    """Mask control characters, so that a job's name cannot steer a terminal or forge a row."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else "?" for char in text)


def notice(text: str) -> None:
    sys.stdout.flush()
    print(f"{os.path.basename(sys.argv[0])}: {printable(text)}", file=sys.stderr, flush=True)
