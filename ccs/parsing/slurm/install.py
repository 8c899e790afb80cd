"""Writes the programs that stand in for Slurm's commands, and finds them again."""

import hashlib
import os
import sys
from pathlib import Path

from ccs.model.errors import CcsError, Refused

NAMES = (
    *("sbatch", "srun", "salloc", "squeue", "scancel"),
    *("sacct", "sinfo", "scontrol", "sacctmgr", "sshare"),
    *("seff", "sstat", "sprio", "sreport", "sbcast"),
)
_MARK = "# Written by `ccs slurm install`."
# The program is Python, since a shell could drop exported functions, such as `module`.
_PROGRAM = """\
#!{python} -EP
{mark}
from ccs.compat.slurm.commands import run

run({name!r})
"""


def write_commands(directory: Path) -> None:
    for name in NAMES:
        path = directory / name
        if os.path.lexists(path) and not _is_ours(path):
            raise Refused(f"{path} exists, and is not from ccs. Choose a directory of its own.")
    directory.mkdir(parents=True, exist_ok=True)
    python = sys.executable
    if len(python.split()) > 1:
        python = f'/usr/bin/env -S "{python}"'
    for name in NAMES:
        draft = directory / f".{name}.{os.getpid()}"  # A job may be running it.
        draft.write_text(_PROGRAM.format(python=python, mark=_MARK, name=name))
        draft.chmod(0o755)
        draft.replace(directory / name)


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return _MARK.encode() in file.read(1024)


def directory() -> Path:
    """Return the commands' directory for a job's PATH: our own, or one in the user's cache."""
    if _is_ours(Path(sys.argv[0])):
        return Path(sys.argv[0]).resolve().parent
    cache = os.environ.get("XDG_CACHE_HOME", "")
    root = Path(cache) if os.path.isabs(cache) else Path.home() / ".cache"
    cached = root / "ccs" / f"slurm-{hashlib.sha256(os.fsencode(sys.executable)).hexdigest()[:8]}"
    if not all((cached / name).exists() for name in NAMES):
        write_commands(cached)
    return cached


def real(name: str) -> str:
    """Find Slurm's own program of that name."""
    for each in os.get_exec_path():
        if os.access(path := Path(each, name), os.X_OK) and not _is_ours(path):
            return str(path)
    raise CcsError(f"Slurm's own {name} is not on PATH.")
