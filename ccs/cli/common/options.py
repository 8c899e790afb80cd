"""Options and value types that commands share."""

import contextlib
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import click

import ccs
from ccs.model.errors import CcsError
from ccs.parsing import option_types
from ccs.parsing.option_types import COUNT, DURATION, HOSTS, TIME, Parsed, checked, pair

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

__all__ = ["COUNT", "DURATION", "HOSTS", "ID", "TIME", "Parsed", "checked", "pair"]

Command: TypeAlias = Callable[..., int | None]
"""A command's function, which returns the exit status or else None for 0."""


class CompletedId(Parsed):
    """Reads ids as `plain` does, and asks the island for ids when the shell completes one."""

    def __init__(self, plain: Parsed) -> None:
        super().__init__(plain.name, plain._parse)

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        records = []
        with contextlib.suppress(CcsError):
            client = ccs.Client(ctx.params.get("island"), timeout=1)
            ended_too = ctx.info_name in ("show", "logs", "retry")
            records = client.list(all=ended_too, fold_arrays=True)
        names = {str(record.array_id or record.id): record.name for record in records}
        return [
            CompletionItem(id, help=name if name.isprintable() else ascii(name))
            for id, name in names.items()
            if id.startswith(incomplete)
        ]


ID = CompletedId(option_types.ID)
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
island_option = click.option("--island", metavar="NAME", help="An island from the client config.")


def option_group(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Make one decorator of several options, which the help lists in this order."""

    def add_all(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return add_all


island_and_json = option_group(island_option, json_option)


def pass_client(command: Command) -> Command:
    """Add `--island` and `--json`, and pass an open client as the command's first argument."""

    @island_and_json
    @functools.wraps(command)
    def with_client(island: str | None, **values: Any) -> int | None:
        with ccs.Client(island) as client:
            return command(client, **values)

    return with_client
