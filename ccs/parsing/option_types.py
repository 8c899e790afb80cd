"""The types of options' values, on a command line and in a script."""

from collections.abc import Callable
from typing import Any

import click

from ccs.model.errors import InvalidInput
from ccs.model.hosts import expand_hosts
from ccs.model.notation import parse_duration, parse_size
from ccs.parsing.notation import parse_count, parse_id
from ccs.parsing.times import parse_time, parse_zone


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
    """A time in the command's --zone, if any. That option is eager, and so is already parsed."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if not (ctx and isinstance(name := ctx.params.get("zone"), str)):
            return super().convert(value, param, ctx)
        zoned = Parsed(self.name, lambda text: parse_time(text, zone=parse_zone(name)))
        return zoned.convert(value, param, ctx)


def checked(parse: Callable[[str], object]) -> Callable[[str], str]:
    """Validate text that the SDK parses later, so that an error can name its option."""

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
ID = Parsed("id", checked(parse_id))
IDS = Parsed("id", lambda text: [checked(parse_id)(id) for id in text.split(",")])
SIZE = Parsed("size", parse_size)
TIME = _Time("time", parse_time)
