"""Options and value types that commands share."""

import contextlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

import ccs
from ccs.client.notation import parse_count, parse_id
from ccs.client.times import parse_time, parse_zone
from ccs.model.errors import CcsError, InvalidInput
from ccs.model.hosts import expand_hosts
from ccs.model.notation import parse_duration, parse_size

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem


class Parsed(click.ParamType[Any, Any]):
    """A value that `parse` reads. An `InvalidInput` from it is blamed on the option."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except InvalidInput as error:
            self.fail(str(error), param, ctx)


class _Time(Parsed):
    """Read in the command's --zone, if it has one. That option is eager, and so already known."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not (ctx and isinstance(name := ctx.params.get("zone"), str)):
            return super().convert(value, param, ctx)
        zoned = Parsed(self.name, lambda text: parse_time(text, zone=parse_zone(name)))
        return zoned.convert(value, param, ctx)


class _Id(Parsed):
    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> "list[CompletionItem]":
        from click.shell_completion import CompletionItem

        from ccs.cli.output import printable

        records = []
        with contextlib.suppress(CcsError):
            client = ccs.Client(ctx.params.get("island"), timeout=1)
            records = client.list(all=ctx.info_name in ("show", "logs", "retry"))
        names = {str(record.array_id or record.id): record.name for record in records}
        return [
            CompletionItem(id, help=printable(name))
            for id, name in names.items()
            if id.startswith(incomplete)
        ]


def checked(parse: Callable[[str], object]) -> Callable[[str], str]:
    """For text that the SDK reads itself. Reading it here too lets an error name its option."""

    def check(text: str) -> str:
        parse(text)
        return text

    return check


def pair(form: str) -> Parsed:
    """A name and a value, as in `form`: "name=value"."""

    def parse(text: str) -> tuple[str, str]:
        name, equals, value = text.partition("=")
        if not name or not equals:
            raise InvalidInput(f"{text!r} sets no value. Write {form.upper()}.")
        return name, value

    return Parsed(form, parse)


COUNT = Parsed("n", parse_count)
DURATION = Parsed("duration", parse_duration)
HOSTS = Parsed("hosts", checked(expand_hosts))
ID = _Id("id", checked(parse_id))
IDS = _Id("id", lambda text: [checked(parse_id)(id) for id in text.split(",")])
SIZE = Parsed("size", parse_size)
TIME = _Time("time", parse_time)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
island_option = click.option("--island", metavar="NAME", help="An island from the client config.")
