"""How each program that stands in for one of Slurm's commands starts, and how it fails."""

import gc
import importlib
import os
import signal
import sys
from typing import NoReturn

from ccs.compat.slurm.console import notice
from ccs.compat.slurm.refusals import in_slurms_words
from ccs.model.errors import CcsError, Unreachable
from ccs.parsing.slurm.getopt import HelpWanted

_UNREACHABLE = "slurm_load_jobs error: Unable to contact slurm controller (connect failure)"
"""Clients take any other failure of squeue to mean that the job is gone."""


def run(name: str) -> NoReturn:
    gc.set_threshold(100_000)  # Most of a call is importing, which makes no garbage.
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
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
        notice(f"error: {in_slurms_words(name, error)}")
        status = 1
    gc.freeze()
    raise SystemExit(status)
