"""The programs that stand in for Slurm's: how they are installed, and how each starts and fails."""

import gc
import hashlib
import importlib
import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

from ccs.client.deferring import import_grpc
from ccs.compat.slurm.arguments import HelpWanted
from ccs.compat.slurm.console import notice
from ccs.model.errors import CcsError, NotFound, Refused, Unreachable

NAMES = (
    *("sbatch", "srun", "salloc", "squeue", "scancel"),
    *("sacct", "sinfo", "scontrol", "sacctmgr", "sshare"),
)
_QUICK = ("sbatch", "squeue", "scancel", "sacct", "sinfo")
_MARK = "# Written by `ccs slurm install`."
# Not a shell script, which could drop exported functions, such as `module`, from the environment.
_PROGRAM = """\
#!{python} -EP
{mark}
from ccs.compat.slurm.commands import run

run({name!r})
"""
_UNREACHABLE = "slurm_load_jobs error: Unable to contact slurm controller (connect failure)"
"""Clients take any other failure of squeue to mean that the job is gone."""


def install(directory: Path) -> None:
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
    """Where the commands are, for a job's PATH: beside this one, or else in the user's cache."""
    if _is_ours(Path(sys.argv[0])):
        return Path(sys.argv[0]).resolve().parent
    cache = os.environ.get("XDG_CACHE_HOME", "")
    root = Path(cache) if os.path.isabs(cache) else Path.home() / ".cache"
    cached = root / "ccs" / f"slurm-{hashlib.sha256(os.fsencode(sys.executable)).hexdigest()[:8]}"
    if not all((cached / name).exists() for name in NAMES):
        install(cached)
    return cached


def real(name: str) -> str:
    """Slurm's own program of that name."""
    for each in os.get_exec_path():
        if os.access(path := Path(each, name), os.X_OK) and not _is_ours(path):
            return str(path)
    raise CcsError(f"Slurm's own {name} is not on PATH.")


def run(name: str) -> NoReturn:
    gc.set_threshold(100_000)  # Most of a call is importing, which makes no garbage.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    if name in _QUICK:
        import_grpc()
    try:
        status = importlib.import_module(f"ccs.compat.slurm.{name}").main(sys.argv[1:])
        sys.stdout.flush()
    except HelpWanted as text:
        print(text)
        status = 0
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it exits.
        status = 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        status = 128 + signal.SIGINT
    except (CcsError, OSError) as error:
        if isinstance(error, Unreachable):
            print(_UNREACHABLE, file=sys.stderr)
        prefix = "Invalid job id specified: " if isinstance(error, NotFound) else ""
        notice(f"error: {prefix}{error}")
        status = 1
    gc.freeze()
    raise SystemExit(status)
