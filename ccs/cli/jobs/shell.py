"""`shell`: a terminal on a node."""

import os
from typing import Any

import click
from click.core import ParameterSource

import ccs
from ccs.cli.common import request_command
from ccs.cli.common.counteroffer import is_attended
from ccs.cli.common.options import ID, island_option
from ccs.cli.jobs.exec_rsh import seats_on, status_of
from ccs.cli.jobs.run import run
from ccs.cli.jobs.step_attach import AttachedStep
from ccs.client.tasks import Task
from ccs.model.errors import InvalidInput
from ccs.parsing import flags
from ccs.parsing.container import NO_IMAGE


@click.command(cls=request_command.RequestCommand, params=[*flags.ATTACHED])
@click.argument("job", type=ID, required=False, metavar="[ID]")
@island_option
@click.pass_context
def shell(context: click.Context, /, job: str | None, island: str | None, **values: Any) -> int:
    """Open your shell on a node: in a new job, or in a running one of yours.

    A new job takes the options of `ccs run`, and ends with the shell. A running job goes on, and
    shares its CPUs, memory and GPUs with the shell.

    \b
    Examples:
      ccs shell --gpus 1 --time 2h
      ccs shell 7              on the first node of job 7
      ccs shell 7 --on n3
    """
    if job is None:
        program = _shell(values["image"] not in (None, NO_IMAGE))
        values["name"] = values.get("name") or "shell"
        return int(context.invoke(run, words=("--", *program), island=island, **values))
    for option in context.command.params:
        is_given = context.get_parameter_source(option.name or "") is ParameterSource.COMMANDLINE
        if is_given and option.name in values.keys() - {"on"}:
            raise InvalidInput(f"{option.opts[-1]} is for a new job. Leave out that, or the ID.")
    attached_step = AttachedStep(island, job)
    node = seats_on(island, job, ",".join(values["on"]) or None)[0].node
    tasks = [Task(node, {"TERM": os.environ.get("TERM", "dumb")}, stdin=True)]
    with ccs.Client(island) as client:
        program = _shell(client.story(job).image is not None)
    return status_of(attached_step.run(program, tasks, terminal=is_attended()), tasks)


def _shell(is_in_container: bool) -> list[str]:
    """An image may lack the user's own shell."""
    own = os.environ.get("SHELL") or "/bin/sh"
    if not is_in_container:
        return [own]
    first_found = 'exec "$(command -v "$0" || command -v bash || echo /bin/sh)"'
    return ["/bin/sh", "-c", first_found, os.path.basename(own)]
