"""`coallocate`, and what `submit` does when it is given several islands."""

import shlex
from collections.abc import Mapping
from typing import Any, cast

import click

import ccs
from ccs.cli.common import request_command
from ccs.cli.common.multi_island import several
from ccs.cli.common.options import DURATION, TIME, json_option, option_group
from ccs.cli.common.output import Styled, notice, print_json, print_result, say, table
from ccs.client.results import Receipt
from ccs.coallocation.groups import Group, GroupState, Part, new_key
from ccs.display import wording
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.notation import count
from ccs.parsing import flags

_TIMEOUT_SECONDS = 10
_PART_KEYS = (
    *("time", "nodes", "exclusive", "tasks", "tasks_per_node", "cpus", "mem", "mem_per_cpu"),
    *("gpus", "gpus_per_node", "gpu_mem", "licence", "resource", "partition", "feature", "on"),
    *("exclude", "deploy", "signal", "users", "output", "chdir", "env", "clean_env"),
    *("name", "account", "label", "notify", "mail"),
)
_OF_PARTS = [flags.OPTIONS[name] for name in _PART_KEYS]
_OF_GROUPS = [flags.OPTIONS[name] for name in ("at", "not_before")]

_lookup_options = option_group(
    click.option(
        "--island", "names", metavar="A,B", help="Where to look. Default: all of the client config."
    ),
    click.option("--user", metavar="NAME", help="Whose group it is. Default: yours."),
    json_option,
)


@click.group()
def coallocate() -> None:
    """Book the same time on several islands: all parts, or none.

    \b
    Examples:
      ccs coallocate book --time 1h 'east --nodes 2' 'west --gpus 4' -- ./coupled
      ccs coallocate show 3fa9c1d2e0
      ccs coallocate cancel 3fa9c1d2e0
    """


@coallocate.command(cls=request_command.JobCommand, params=[*_OF_PARTS, *_OF_GROUPS])
@click.argument("words", nargs=-1, metavar="PART... [-- COMMAND...]")
@click.option("--latest", type=TIME, help="Start no later.")
@click.option("--notice", type=DURATION, help="Start at least so long from now. Default: 10s.")
@click.option("--tentative", type=DURATION, help="How long parts last unconfirmed. Default: 2m.")
@click.option("--max-skew", type=DURATION, help="How far clocks may differ. Default: 2s.")
@click.option("--key", metavar="TEXT", help="The group's key. A second call books no second group.")
@click.option("--dry-run", is_flag=True, help="Say when it would start, and book nothing.")
@json_option
def book(
    words: tuple[str, ...], key: str | None, dry_run: bool, as_json: bool, **values: Any
) -> None:
    """Book the earliest start that all parts can have.

    A PART is one quoted argument: an island, its options, and after -- its command. What is given
    outside the parts is their default. A part without a command is a reservation. Commands begin
    together, and find each other in $CCS_PART_1_ADDRESS, $CCS_PART_2_ADDRESS and so on.

    \b
    Examples:
      ccs coallocate book -t 1h east west -N 2 -- ./coupled
      ccs coallocate book -t 2h 'east -N 8 -- ./ocean' 'west --gpus 4 -- ./air'
      ccs coallocate book -t 2h --not-before 'tomorrow 9am' 'east -N 8' 'west -N 2'
    """
    texts, rest = request_command.split_at_dashes(words)
    if not texts:
        raise InvalidInput("Name the parts: ccs coallocate book --time 1h 'east -N 2' 'west -N 4'")
    parts, options = [_part(text, rest[1:]) for text in texts], flags.given(values)
    with ccs.Islands(part.island for part in parts) as islands:
        if dry_run:
            start = islands.common_start(parts, **options)
            text = f"All parts could start {wording.when(start, exact=True)}."
            print_result({"start": start}, text, as_json)
            return
        if key is None:
            key = new_key()
            notice(f"ccs: booking the group {key}.")  # Say it now, in case we are killed.
        _report(islands.coallocate(parts, key=key, **options), as_json)


@coallocate.command()
@click.argument("key")
@click.option("--wait", is_flag=True, help="First wait until all parts have started.")
@_lookup_options
def show(key: str, wait: bool, names: str | None, user: str | None, as_json: bool) -> None:
    """Show a group's parts, and their addresses."""
    with _islands(names) as islands:
        _report(islands.wait(key, user=user) if wait else islands.group(key, user=user), as_json)


@coallocate.command()
@click.argument("key")
@_lookup_options
def confirm(key: str, names: str | None, user: str | None, as_json: bool) -> None:
    """Confirm what an interrupted `book` has left tentative.

    If a part is missing or has lapsed, the others are freed.
    """
    with _islands(names) as islands:
        _report(islands.confirm(key, user=user), as_json)


@coallocate.command()
@click.argument("key")
@_lookup_options
def cancel(key: str, names: str | None, user: str | None, as_json: bool) -> None:
    """Cancel every part: tentative, confirmed or running."""
    with _islands(names) as islands:
        group = islands.cancel(key, user=user)
    where = ", ".join(f"{part.record.id} on {part.island}" for part in group.parts)
    print_result(_document(group), f"The group {key} is cancelled: {where}.", as_json)


def submit_to_soonest(names: list[str], options: Mapping[str, Any]) -> tuple[str, Receipt]:
    def skipped(error: CcsError) -> None:
        notice(wording.with_local_times(f"ccs: skipped {error}"))

    with ccs.Islands(names, timeout=_TIMEOUT_SECONDS) as islands:
        placed = islands.submit(skipped=skipped, **options)
    notice(f"ccs: it goes to {placed.island}. Other commands need --island {placed.island}.")
    return placed.island, cast(Receipt, placed.record)


def _islands(names: str | None) -> "ccs.Islands":
    return ccs.Islands(several(names) or names or ())


def _part(text: str, command: list[str]) -> Part:
    parser = click.Command("", params=[*_OF_PARTS], add_help_option=False)
    try:
        words, rest = request_command.split_at_dashes(shlex.split(text))
        context = parser.make_context("", words, allow_extra_args=True)
        if len(context.args) != 1:
            raise ValueError("It needs one island, as in 'east --nodes 2 -- ./run'.")
    except (click.UsageError, ValueError) as error:
        cause = error.format_message() if isinstance(error, click.UsageError) else error
        raise InvalidInput(f"In the part {text!r}: {cause}") from None
    return Part(context.args[0], rest[1:] or command, **flags.given(context.params))


def _report(group: Group, as_json: bool) -> None:
    if as_json:
        print_json(_document(group))
        return
    waits = group.state in (GroupState.TENTATIVE, GroupState.PLANNED)
    start = f", to start {wording.when(group.start, exact=True)}" if group.start and waits else ""
    standing = f"{count(group.size, 'part')}, {group.state}{start}"
    say(Styled(f"Group {group.key}", bold=True), f": {standing}")
    rows = (
        (
            part.island,
            f"{wording.noun(part.record)} {part.record.id}",
            part.record.state.value,
            wording.resources(part.record),
            wording.length(part.record.time_limit),
            ",".join(dict.fromkeys(part.addresses)),
        )
        for part in group.parts
    )
    table(("ISLAND", "REQUEST", "STATE", "GETS", "TIME", "ADDRESSES"), rows, indent="  ")
    if group.flaw:
        say(f"It is broken because {group.flaw}.")
    is_over = all(part.record.state.is_final for part in group.parts)
    if group.state is GroupState.TENTATIVE:
        say(f"It lapses unless you run `ccs coallocate confirm {group.key}`.")
    elif group.flaw and not is_over:
        say(f"`ccs coallocate cancel {group.key}` frees the rest.")


def _document(group: Group) -> dict[str, object]:
    parts = [
        {"island": part.island, "addresses": part.addresses} | wording.as_document(part.record)
        for part in group.parts
    ]
    return {"key": group.key, "state": group.state, "start": group.start, "parts": parts}
