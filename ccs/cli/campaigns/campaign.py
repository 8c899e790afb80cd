"""The commands of `ccs campaign`."""

import csv
import itertools
import json
import shlex
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import ccs
from ccs.cli.campaigns import progress
from ccs.cli.campaigns.map import campaign_options, described, launch
from ccs.cli.common.options import COUNT, DURATION, Parsed, island_option, json_option, pass_client
from ccs.cli.common.output import Styled, csv_cell, notice, plain, print_json, print_result, table
from ccs.client.campaigns.limits import MAX_TASKS
from ccs.client.campaigns.results import Campaign, Task, TaskState
from ccs.display import wording
from ccs.display.campaigns import seconds, standing, tally
from ccs.model.errors import InvalidInput
from ccs.parsing.notation import parse_count

_id_argument = click.argument("id", type=COUNT)
_step_option = click.option("--step", metavar="NAME", help="Only this step's.")
_STATE = click.Choice([state.value for state in TaskState])
_COLUMNS = (
    *("number", "step", "name", "state", "tries", "node", "start", "end", "seconds", "kind"),
    *("command", "values", "inputs", "input_sha256", "outputs", "output_sha256"),
)


@click.group()
def campaign() -> None:
    """Run many tasks, with dependencies, until all have succeeded. `ccs map` is the short form.

    \b
    Examples:
      ccs campaign run enzymes.toml
      ccs campaign show 3
      ccs campaign retry 3
    """


@campaign.command()
@click.argument("file", type=click.Path(path_type=Path))
@campaign_options
def run(file: Path, **values: Any) -> int:
    """Start the campaign that a TOML file describes.

    All tasks run, unless --resume is given. Options take the place of the file's keys.
    """
    from ccs.config.toml_reader import read_toml

    try:
        description = described(values, {"name": file.stem[:100]} | read_toml(file))
        return launch(lambda it: it.campaigns.create(description, directory=file.parent), values)
    except InvalidInput as error:
        raise InvalidInput(f"{file}: {error}") from None


@campaign.command()
@click.argument("file", type=click.Path())
@click.option("--scale", type=float, default=1.0, help="Multiplies each run time. Default: 1.")
@campaign_options
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
def replay(file: str, scale: float, command: tuple[str, ...], **values: Any) -> int:
    """Import a WfFormat file, and run its graph.

    Each task sleeps for its run time, or runs COMMAND with its {item} and {seconds}.
    """
    keys = described(values, {}) | ({"command": command} if command else {})
    return launch(lambda client: client.campaigns.replay(file, scale=scale, **keys), values)


@campaign.command()
@click.option("-a", "--all", is_flag=True, help="Also those that have ended.")
@pass_client
def ls(client: "ccs.Client", all: bool, as_json: bool) -> None:
    """List campaigns."""
    campaigns = client.campaigns.list(all=all)
    if as_json:
        print_json(campaigns)
    elif campaigns:
        table(("ID", "NAME", "USER", "STATE", "TASKS", "END"), map(_row, campaigns))
    else:
        notice("No campaigns." if all else "No campaign is under way. --all lists the others.")


def _row(each: Campaign) -> tuple[str, ...]:
    state = Styled(each.state, fg=progress.COLOURS.get(each.state))
    end = each.ended or each.expected_end
    tasks = tally(each.tasks)
    return str(each.id), each.name, each.user, state, tasks, wording.when(end) if end else ""


@campaign.command()
@_id_argument
@pass_client
def show(client: "ccs.Client", id: int, as_json: bool) -> None:
    """Show progress, the expected end, and failures by kind."""
    (print_json if as_json else progress.show)(client.campaigns.get(id))


@campaign.command()
@_id_argument
@click.option("--timeout", type=DURATION, help="Give up after this long.")
@pass_client
def wait(client: "ccs.Client", id: int, timeout: int | None, as_json: bool) -> int:
    """Wait for the end. The exit status is 0 if all is done."""
    return progress.follow(client, client.campaigns.get(id), timeout, as_json=as_json)


@campaign.command()
@_id_argument
@click.option("--state", type=_STATE, help="Only those in this state.")
@_step_option
@click.option("--limit", type=COUNT, help="The first so many. Default: 100, and all with --json.")
@pass_client
def tasks(client: "ccs.Client", id: int, limit: int | None, as_json: bool, **filters: Any) -> None:
    """List tasks, with the last try of each."""
    found = client.campaigns.tasks(id, **filters)
    if as_json:
        return print_json(list(itertools.islice(found, limit)))
    if not (rows := [_task_row(task) for task in itertools.islice(found, limit or 100)]):
        return notice("No such tasks.")
    heads = ("TASK", "STEP", "NAME", "STATE", "TRIES", "NODE", "TIME", "PRIORITY", "LAST WORDS")
    table(heads, rows, spare=("STEP", "NODE"))
    return notice("There are more: see --limit.") if next(found, None) else None


def _task_row(task: Task) -> tuple[str, ...]:
    state = Styled(task.state, fg=progress.COLOURS.get(task.state))
    tries = node = took = words = ""
    if task.tries:
        last = task.tries[-1]
        tries, node = str(len(task.tries)), last.node
        took = seconds(last.seconds)
        words = ": ".join(filter(None, [last.kind, *last.message.splitlines()[-1:]]))
    priority = str(task.priority or "")
    return str(task.number), task.step, task.name, state, tries, node, took, priority, words


@campaign.command()
@_id_argument
@_step_option
@click.option("--csv", "as_csv", is_flag=True, help="A table, with only the last try of each.")
@island_option
def export(id: int, step: str | None, as_csv: bool, island: str | None) -> None:
    """Print the provenance of each task, as a line of JSON."""
    found = ccs.Client(island).campaigns.tasks(id, step=step)
    if as_csv:
        first = list(itertools.islice(found, 1))  # Raise any error before printing the header.
        rows = map(_csv_row, itertools.chain(first, found))
        csv.writer(sys.stdout).writerows(itertools.chain([_COLUMNS], rows))
    else:
        for task in found:
            print(json.dumps(task, default=plain))


def _csv_row(task: Task) -> tuple[object, ...]:
    last = task.tries[-1] if task.tries else None
    cells = (
        *(task.number, task.step, task.name, task.state, len(task.tries)),
        *((last.node, last.start, last.end, last.seconds, last.kind) if last else ("",) * 5),
        shlex.join(task.command),
        json.dumps(task.values),
        *(
            text
            for files in (task.inputs, task.outputs)
            for text in (
                shlex.join(it.url for it in files),
                " ".join(it.sha256 or "" for it in files),
            )
        ),
    )
    return tuple(map(csv_cell, cells))


def _numbers(text: str) -> list[int]:
    numbers: list[int] = []
    for part in text.split(","):
        first, _, last = part.partition("-")
        span = range(parse_count(first), parse_count(last or first) + 1)
        if not span or len(numbers) + len(span) > MAX_TASKS:
            raise InvalidInput(f"Write the numbers of up to {MAX_TASKS:,} tasks, such as 5,20-30.")
        numbers += span
    return numbers


@campaign.command(context_settings={"ignore_unknown_options": True})
@_id_argument
@click.argument("priority", type=int)
@click.option("--step", metavar="NAME", help="Of this step.")
@click.option("--tasks", type=Parsed("5,20-30", _numbers), help="Of the tasks with these numbers.")
@pass_client
def priority(
    client: "ccs.Client",
    id: int,
    priority: int,
    step: str | None,
    tasks: list[int] | None,
    as_json: bool,
) -> None:
    """Set the priority of a step or of tasks. Higher goes first, and all begin at 0."""
    changed = client.campaigns.prioritize(id, priority, step=step, tasks=tasks or ())
    text = f"The priority of {f'step {step}' if step else 'those tasks'} is now {priority}."
    print_result(changed, text, as_json)


def _add_command(name: str, summary: str) -> None:
    """Add a command that calls the SDK's method of the same name."""

    @campaign.command(name, help=summary)
    @_id_argument
    @pass_client
    def command(client: "ccs.Client", id: int, as_json: bool) -> None:
        change: Callable[[int], Campaign | None] = getattr(client.campaigns, name)
        changed = change(id)
        text = standing(changed) if changed else f"Campaign {id} is forgotten."
        print_result(changed, text, as_json)


_add_command("pause", "Let running tasks finish, and begin no more.")
_add_command("resume", "Go on after a pause or a cancel.")
_add_command("cancel", "Kill the running tasks, and end the pilots.")
_add_command("retry", "Run the failed tasks again. A pause or a cancel still holds for the rest.")
_add_command("delete", "Forget a campaign that has ended. Its results stay.")


@campaign.command("launchers")
@json_option
def launchers_(as_json: bool) -> None:
    """List the launchers that can start pilots."""
    from ccs import launchers

    found = [launchers.find(name) for name in launchers.names()]
    if as_json:
        return print_json(
            [
                {"name": it.name, "description": it.description, "options": it.options}
                for it in found
            ]
        )
    rows = ((each.name, each.description, ", ".join(each.options)) for each in found)
    return table(("NAME", "DESCRIPTION", "OPTIONS"), rows, spare=("OPTIONS",))
