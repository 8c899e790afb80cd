"""The commands that take the options of a request."""

from collections.abc import Sequence

import click

from ccs.cli.common.options import CompletedId
from ccs.parsing import option_types
from ccs.parsing.flags import OPTIONS, SECTIONS

for _option in OPTIONS.values():
    if _option.type in (option_types.ID, option_types.IDS):
        _option.type = CompletedId(_option.type)


def split_at_dashes(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """Return the words before the first `--`, and the rest, which begins with the `--`."""
    end = words.index("--") if "--" in words else len(words)
    return list(words[:end]), list(words[end:])


class RequestCommand(click.Command):
    """A command whose help lists the options in sections, and which hints at Slurm's options."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            from ccs.cli.common.slurm_hints import in_our_words

            raise in_our_words(error) from None

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        titles = {option: title for title, section in SECTIONS.items() for option in section}
        rows: dict[str, list[tuple[str, str]]] = {title: [] for title in SECTIONS}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                rows[titles.get(param, "Other options")].append(row)
        for title, section in rows.items():
            if section:
                with formatter.section(title):
                    formatter.write_dl([(f"{flags:26}", help) for flags, help in section], 26)


class JobCommand(RequestCommand):
    """Keeps the `--` among its `words`: what follows it is a command, and not a script."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        before, rest = split_at_dashes(args)
        remaining = super().parse_args(ctx, before)
        ctx.params["words"] = (*(ctx.params["words"] or ()), *rest)
        return remaining
