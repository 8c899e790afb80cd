"""`slurm`: Slurm's commands, and moving over from Slurm."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import click

import ccs
from ccs.cli.common.options import island_and_json, json_option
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
@click.argument("file", type=_PATH, default="/etc/slurm/slurm.conf", metavar="[FILE]")
@click.option("--gres", type=_PATH, help="Default: gres.conf beside it, if there is one.")
@click.option("--dry-run", is_flag=True, help="For a dump: change no account.")
@island_and_json
def import_(
    file: Path, gres: Path | None, dry_run: bool, island: str | None, as_json: bool
) -> None:
    """Print a config that is made from slurm.conf, or take over a `sacctmgr dump`.

    A dump's accounts go to the running island, and its QOS are printed, to add to the config. What
    cannot be carried over is listed on stderr.

    \b
    Examples:
      ccs slurm import /etc/slurm/slurm.conf > island.toml
      ccs slurm import tux.cfg > qos.toml
    """
    from ccs.compat.slurm.conf_import import import_config
    from ccs.compat.slurm.dump_parser import is_dump

    if is_dump(file):
        return _import_dump(file, island, dry_run, as_json)
    imported = import_config(file, gres)
    if as_json:
        return print_json(imported)
    sys.stdout.write(imported.config)
    return _tell_the_rest([] if sys.stdout.isatty() else imported.missed, imported.needless)


def _import_dump(file: Path, island: str | None, dry_run: bool, as_json: bool) -> None:
    from ccs.compat.slurm.dump_import import import_dump

    imported = import_dump(file)
    with ccs.Client(island) as client:
        done = client.access.set_accounts(imported.accounts, dry_run=dry_run)
    if as_json:
        return print_json(asdict(imported) | asdict(done))
    sys.stdout.write(imported.config)
    changed = f"{'would be' if dry_run else 'are'} new or changed" + ": " * bool(done.changed)
    all_accounts = count(len(imported.accounts), "account")
    notice(f"Of {all_accounts}, {len(done.changed):,} {changed}{listing(done.changed)}.")
    for note in done.notes:
        notice(note)
    if imported.config:
        notice("Add the tables that were printed to the island's config, and `ccs admin reload`.")
    unknown = f"{', '.join(done.unknown_users)}: the head knows no such Unix user"
    return _tell_the_rest(imported.missed + [unknown] * bool(done.unknown_users), imported.needless)


def _tell_the_rest(missed: list[str], needless: list[str]) -> None:
    if missed:
        notice("Not carried over:")
    for line in missed:
        notice(f"  {line}")
    if needless:
        notice(f"{count(len(needless), 'key')} with no bearing on ccs: {', '.join(needless)}")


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
