"""Options and value types that commands share."""

from collections.abc import Callable
from typing import Any

import click

from ccs.model.errors import InvalidInput
from ccs.model.notation import parse_duration, parse_size


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """A value that `parse` reads. An `InvalidInput` from it is blamed on the option."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except InvalidInput as error:
            self.fail(str(error), param, ctx)


DURATION = Parsed("duration", parse_duration)
SIZE = Parsed("size", parse_size)

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
