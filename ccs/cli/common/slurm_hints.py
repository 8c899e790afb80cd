"""What to write in place of a command or an option that Slurm has, and ccs has not."""

from collections.abc import Mapping

import click

_COMMANDS = {
    "sbatch qsub batch": "ccs submit",
    "srun": "ccs run, or inside a job ccs exec",
    "salloc": "ccs shell, or ccs reserve",
    "squeue qstat queue jobs list ps": "ccs ls",
    "sacct history": "ccs ls --all",
    "scancel qdel kill rm stop": "ccs cancel",
    "sinfo info partitions": "ccs nodes",
    "scontrol update": "ccs show, ccs alter, or ccs admin",
    "sprio": "ccs why",
    "sstat": "ccs top",
    "seff": "ccs show",
    "sreport": "ccs usage",
    "sshare": "ccs shares",
    "sacctmgr": "ccs admin account",
}
_OPTIONS = {
    "-J --job-name": "--name",
    "-A": "--account",
    "-a": "--array",
    "-D": "--chdir",
    "-H": "--hold",
    "-L --licenses": "--licence NAME:N",
    "--ntasks": "--tasks",
    "--ntasks-per-node": "--tasks-per-node",
    "--cpus-per-task": "--cpus",
    "-G": "--gpus",
    "--gres": "--gpus-per-node [MODEL:]N",
    "-C --constraint": "--feature",
    "-w --nodelist": "--on",
    "-x": "--exclude",
    "-d --dependency": "--after ID, or --after-any ID",
    "-b --begin": "--not-before, or for an exact start --at",
    "--reservation": "--in ID",
    "--time-min": "a range, as in --time 1h..8h",
    "--export": "--env NAME=VALUE, or --clean-env",
    "--mail-type": "--notify",
    "--mail-user": "--mail",
    "--wrap": "the command after --",
    "--parsable": "--json",
    "--pty": "ccs shell",
    "--test-only": "ccs offers",
}


def in_our_words(error: click.NoSuchCommand | click.NoSuchOption) -> click.UsageError:
    """Replace an error about one of Slurm's words with one that says what to write in ccs."""
    if isinstance(error, click.NoSuchCommand):
        word, ours = error.command_name, _look_up(_COMMANDS, error.command_name)
    else:
        word, ours = error.option_name, _look_up(_OPTIONS, error.option_name)
    if ours is None:
        return error
    return click.UsageError(f"In place of {word}, write {ours}.", error.ctx)


def _look_up(table: Mapping[str, str], word: str) -> str | None:
    return next((ours for theirs, ours in table.items() if word in theirs.split()), None)
