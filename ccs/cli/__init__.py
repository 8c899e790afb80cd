"""The `ccs` command. It reaches an island only through `ccs.client` and `ccs.admin`.

A command raises a `CcsError`, and `main` turns it into a message and an exit status. A call loads
only its own command's module, and no module loads gRPC or rich until it needs them.
"""

import contextlib
import gc
import io
import itertools
import os
import signal
import sys
from dataclasses import asdict
from typing import NoReturn, TextIO

import click

from ccs.cli.common.counteroffer import Counteroffer, pick
from ccs.cli.common.lazy_group import LazyGroup, ReaderGone
from ccs.cli.common.output import notice, print_json
from ccs.model.errors import CcsError, InvalidInput, Refused, Unreachable

# The summaries are here so that `ccs --help` imports no command.
_SECTIONS = {
    "Ask for resources": {
        "run": ("jobs.run", "Run a command on the island, as if it ran here."),
        "submit": ("jobs.submit", "Put a job into the plan, and learn when it starts."),
        "reserve": ("jobs.submit", "Book resources for later, to run jobs in."),
        "offers": ("jobs.submit", "See what could be had, and book nothing."),
        "shell": ("jobs.shell", "Open a terminal on a node."),
        "session": ("session", "Start JupyterLab or a terminal, to use in a browser."),
        "exec": ("jobs.exec_rsh:exec_", "Start a job's tasks on its nodes."),
        "map": ("campaigns.map:map_", "Run a command on each piece of an input."),
        "campaign": ("campaigns.campaign", "Task farms and workflows."),
        "coallocate": ("jobs.coallocate", "Book the same time on several islands."),
        "confirm": ("jobs.change", "Make a tentative request stand."),
    },
    "Look": {
        "plan": ("views.plan", "Draw the future: nodes against time."),
        "web": ("web", "See the plan in a browser."),
        "ls": ("views.ls", "List requests."),
        "top": ("views.top", "Watch what running jobs use, and who is next."),
        "show": ("views.show_why", "Tell a request's whole story."),
        "why": ("views.show_why", "Say why a request does not start sooner."),
        "logs": ("views.logs_wait", "Print a job's output."),
        "wait": ("views.logs_wait", "Wait until requests have ended."),
        "nodes": ("views.nodes", "List the nodes and what is in use."),
        "usage": ("views.usage", "Add up hours, and report on agreements."),
        "shares": ("views.shares", "Show the accounts' shares, and where you stand."),
    },
    "Change": {
        "cancel": ("jobs.change", "Cancel requests, or end a reservation early."),
        "hold": ("jobs.change", "Take waiting requests out of the plan."),
        "release": ("jobs.change", "Put held requests back into the plan."),
        "alter": ("jobs.change", "Change a waiting request."),
        "extend": ("jobs.change_running", "Give a job or a reservation more time."),
        "resize": ("jobs.change_running", "Change the nodes of running work."),
        "requeue": ("jobs.change_running", "Stop a running job, and plan it anew."),
        "retry": ("jobs.change", "Submit a finished job or array again."),
        "signal": ("jobs.change_running", "Send a signal to a running job."),
    },
    "The island": {
        "up": ("island.lifecycle", "Start the island."),
        "down": ("island.lifecycle", "Stop the island."),
        "restart": ("island.lifecycle", "Restart the daemons; running jobs go on."),
        "status": ("island.lifecycle", "Show the island's daemons."),
        "doctor": ("island.lifecycle", "Check this machine and the island for trouble."),
        "agent": ("island.agent", "Join this host to a cluster."),
        "whoami": ("island.access", "Say who you are to the island."),
        "token": ("island.access", "Make and revoke tokens for remote access."),
        "admin": ("admin.commands", "Look after the island: nodes, accounts, backups."),
    },
    "More": {
        "simulate": ("simulation.simulate", "Replay a workload log through the planner."),
        "export": ("simulation.workloads", "Write the island's history as an SWF log."),
        "slurm": ("slurm", "Slurm's commands, and moving over from Slurm."),
        "rsh": ("jobs.exec_rsh", ""),  # For mpirun.
        "completion": ("completion", "Set up tab completion for your shell."),
    },
}
_GROUPS = ("account", "admin", "agent", "campaign", "coallocate", "session", "slurm", "token")
_QUICK = {
    *("run", "submit", "reserve", "offers", "exec", "rsh", "confirm"),
    *_SECTIONS["Look"].keys() - {"web"},
    *_SECTIONS["Change"],
}
_EXIT_STATUS = {InvalidInput: 2, click.UsageError: 2, Refused: 3, Unreachable: 4}
_RUN_FAILED = 125  # For `run`, `exec` and `shell`, lower statuses belong to the job.


@click.group(
    cls=LazyGroup,
    sections=_SECTIONS,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="ccs-planner", message="ccs %(version)s")
def _ccs() -> None:
    """ccs plans work on a cluster, and tells you when it starts.

    An island is one installation of ccs: a machine, or a cluster.

    \b
    Examples:
      ccs run --time 1m -- hostname
      ccs submit --time 2h --gpus 1 train.sh
      ccs reserve --nodes 4 --time 1h --at 'tomorrow 9am'
      ccs plan
    """


def main() -> NoReturn:
    """Run the command that `sys.argv` names, and exit."""
    sys.argv[1:] = _command_first(sys.argv[1:])
    sys.stdout, sys.stderr = _or_nowhere(sys.stdout), _or_nowhere(sys.stderr)
    # Most of a call is importing, which makes no garbage. Collecting garbage meanwhile, and once
    # more at exit, would cost a fifth of the time.
    gc.set_threshold(100_000)
    is_quick = _is_quick(sys.argv[1:])
    status = _status_of(sys.argv[1:])
    if is_quick:  # Such a command leaves nothing to tidy, and Python's shutdown takes 10 ms.
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(OSError):  # The status says already that it has failed.
                stream.flush()
        os._exit(status)
    gc.freeze()
    raise SystemExit(status)


def _or_nowhere(stream: TextIO | None) -> TextIO:
    """Replace a stream that was closed at the start, as by `>&-`, with /dev/null."""
    return stream or open(os.devnull, "w")


def _is_quick(words: list[str]) -> bool:
    """Whether the command only calls the island, so that starting up is most of its time."""
    return bool(words) and words[0] in _QUICK and {"-h", "--help"}.isdisjoint(words[1:2])


def _command_first(words: list[str]) -> list[str]:
    """Read `ccs --island lab --json ls` as `ccs ls --island lab --json`."""
    place = 0
    while place < len(words) and words[place].partition("=")[0] in ("--island", "--json"):
        place += 2 if words[place] == "--island" else 1
    end = place + 1 + len(list(itertools.takewhile(_GROUPS.__contains__, words[place:])))
    return words[place:end] + words[:place] + words[end:]


def _status_of(arguments: list[str]) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
    call: dict[str, str] = {}
    try:
        status = _ccs.main(arguments, "ccs", standalone_mode=False, obj=call)
        sys.stdout.flush()
        return status or 0
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        return 0
    except click.Abort:
        return 128 + signal.SIGINT
    except (BrokenPipeError, ReaderGone):
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it exits.
        return 128 + signal.SIGPIPE
    except (CcsError, click.ClickException, OSError) as error:
        as_json = "--json" in itertools.takewhile(lambda word: word != "--", arguments)
        _report(error, as_json)
        if isinstance(error, Counteroffer) and (
            taken := pick(error.proposals, may_ask=not as_json)
        ):
            sys.argv[1:] = taken.words
            return _status_of(taken.words)
        if call.get("command") in ("run", "exec", "shell"):
            return _RUN_FAILED
        return next((code for kind, code in _EXIT_STATUS.items() if isinstance(error, kind)), 1)


def _report(error: Exception, as_json: bool) -> None:
    from ccs.display.wording import with_local_times

    message = error.format_message() if isinstance(error, click.ClickException) else str(error)
    notes = list(getattr(error, "__notes__", ()))
    if isinstance(error, click.UsageError) and not isinstance(error, click.BadParameter):
        notes.append(f"`{error.ctx.command_path if error.ctx else 'ccs'} --help` has examples.")
    if as_json:
        offers = error.offers if isinstance(error, Refused) else ()
        with contextlib.suppress(OSError):  # The error may be that stdout is unwritable.
            print_json({"error": message, "offers": [asdict(offer) for offer in offers]})
    for line in with_local_times(f"ccs: {message}").splitlines() + notes:
        notice(line)
