"""`slurm`: Slurm's commands, and moving over from Slurm."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import click

import ccs
from ccs.cli.common.options import json_option
from ccs.cli.common.output import notice, print_json, say
from ccs.display import wording
from ccs.model.errors import InvalidInput
from ccs.model.hosts import fold_hosts
from ccs.model.notation import count, listing
from ccs.parsing.slurm.install import NAMES, write_commands

_PATH = click.Path(path_type=Path)


@click.group()
def slurm() -> None:
    """Slurm's commands, and moving over from Slurm.

    \b
    Examples:
      ccs slurm install ~/ccs-slurm
      ccs slurm import /etc/slurm/slurm.conf > island.toml
    """


@slurm.command()
@click.argument("directory", type=_PATH, metavar="DIR")
@json_option
def install(directory: Path, as_json: bool) -> None:
    """Write sbatch, squeue and the rest into DIR.

    They talk to your island. A real Slurm stays as it is: put DIR first on PATH to use these.

    \b
    Examples:
      ccs slurm install ~/ccs-slurm
    """
    directory = directory.expanduser().resolve()
    write_commands(directory)
    if as_json:
        return print_json({"directory": str(directory), "commands": NAMES})
    say(f"Wrote {listing(NAMES, len(NAMES))}.")
    if str(directory) not in os.get_exec_path():
        say(f"To use them: export PATH={shlex.quote(str(directory))}:$PATH")
    return None


@slurm.command("import")
@click.argument("slurm_conf", type=_PATH, default="/etc/slurm/slurm.conf", metavar="[SLURM.CONF]")
@click.option("--gres", type=_PATH, help="Default: gres.conf beside it, if there is one.")
@json_option
def import_(slurm_conf: Path, gres: Path | None, as_json: bool) -> None:
    """Print an island's config that is made from Slurm's.

    What cannot be carried over is listed on stderr, and in comments at the config's end.

    \b
    Examples:
      ccs slurm import /etc/slurm/slurm.conf > island.toml
    """
    from ccs.compat.slurm.conf_import import import_config

    imported = import_config(slurm_conf, gres)
    if as_json:
        return print_json(imported)
    sys.stdout.write(imported.config)
    if imported.missed and not sys.stdout.isatty():
        notice("Not carried over:")
        for line in imported.missed:
            notice(f"  {line}")
    if imported.needless:
        keys = count(len(imported.needless), "key")
        notice(f"{keys} with no bearing on ccs: {', '.join(imported.needless)}")
    return None


@slurm.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--home", type=_PATH, help="For its state and logs. Default: ccs-slurm-JOBID, here.")
@click.option("--address", help="At which the nodes reach this host. Default: its name.")
def up(command: tuple[str, ...], home: Path | None, address: str | None) -> int:
    """Run an island inside this Slurm allocation, on its nodes and until its end.

    COMMAND, by default your shell, runs with CCS_HOME set to the island. If it succeeds, the jobs
    that it has left run to their end. Otherwise they are stopped, and its exit status is ours.

    \b
    Examples:
      sbatch -N8 --exclusive -t 12:00:00 --wrap 'ccs slurm up -- ./experiments.sh'
      salloc -N2 --exclusive -t 60 ccs slurm up
    """
    from ccs.compat.slurm.nested import allocation, finish_jobs, nested_island
    from ccs.config.home import Home

    island = Home(home or f"ccs-slurm-{allocation()}")
    if not command and not sys.stdin.isatty():
        raise InvalidInput("There is no terminal for a shell. Give a command after --.")
    if command and not shutil.which(command[0]):
        raise InvalidInput(f"There is no command {command[0]!r}.")
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    with nested_island(island, address):
        with ccs.Client(home=island.path) as client:
            nodes, until = fold_hosts(node.name for node in client.nodes()), client.island().until
        notice(f"ccs: an island on {nodes}{f', until {wording.clock(until)}' if until else ''}.")
        env = {name: value for name, value in os.environ.items() if name != "CCS_SERVER"}
        signal.signal(signal.SIGINT, lambda number, frame: None)  # Ctrl-C is for the command.
        status = subprocess.call(
            command or [os.environ.get("SHELL") or "/bin/sh"],
            env=env | {"CCS_HOME": str(island.path)},
        )
        if command and status == 0:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            finish_jobs(island)
    return status if status >= 0 else 128 - status
