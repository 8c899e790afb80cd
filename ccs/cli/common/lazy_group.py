"""A group of commands, each of which is loaded only when it is called."""

import importlib
from collections.abc import Mapping
from typing import Any, TypeAlias

import click

Sections: TypeAlias = Mapping[str, Mapping[str, tuple[str, str]]]
"""For each section and command: "module" or "module:function", and a summary for --help."""


class ReaderGone(Exception):
    """Raised in place of a BrokenPipeError, which click would turn into the status 1."""


class LazyGroup(click.Group):
    def __init__(self, *arguments: Any, sections: Sections, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._sections = sections
        self._modules = {name: row[0] for rows in sections.values() for name, row in rows.items()}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for rows in self._sections.values() for name, row in rows.items() if row[1]]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._modules:
            return None
        ctx.ensure_object(dict).setdefault("command", cmd_name)
        module, _, function = self._modules[cmd_name].partition(":")
        found = getattr(importlib.import_module(f"ccs.cli.{module}"), function or cmd_name)
        assert isinstance(found, click.Command)
        return found

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] == "help":
            args = [*args[1:], "--help"]
        try:
            return super().resolve_command(ctx, args)
        except click.NoSuchCommand:
            from ccs.cli.common.slurm_hints import in_our_words

            error = click.NoSuchCommand(args[0], possibilities=self.list_commands(ctx), ctx=ctx)
            raise (error if ctx.parent else in_our_words(error)) from None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise ReaderGone from None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, rows in self._sections.items():
            with formatter.section(title):
                formatter.write_dl([(f"{name:11}", row[1]) for name, row in rows.items() if row[1]])
