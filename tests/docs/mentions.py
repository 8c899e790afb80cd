"""Holds a text that mentions `ccs ...` against the real parser."""

import re
import shlex
from collections.abc import Iterator

import click

from ccs import cli

_ENDS = {"|", "||", "&&", ";", "&", ")", ">", ">>", "<", ">&"}
_PLACEHOLDER = re.compile(r"[$…{\[]|\.\.\.|^[A-Z][A-Z0-9_]*\b")


def all_commands(command=cli._ccs, path=("ccs",)) -> Iterator[tuple[str, click.Command]]:
    yield " ".join(path), command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from all_commands(command.get_command(context, name), (*path, name))


def calls_in(line: str) -> Iterator[list[str]]:
    """The arguments of each call of ccs in a line of shell."""
    lexer = shlex.shlex(re.sub(r'"\$\((ccs .*)\)"', r"( \1 )", line), None, True, True)
    lexer.whitespace_split = True
    try:
        words = list(lexer)
    except ValueError:  # A quote goes on in the next line.
        return
    for place, word in enumerate(words):
        before = words[place - 1] if place else ";"
        if word == "ccs" and (before in {*_ENDS, "(", "--"} or "=" in before):
            rest = words[place + 1 :]
            yield rest[: next((n for n, it in enumerate(rest) if it in _ENDS), len(rest))]


def mistake(words: list[str], *, is_whole: bool) -> str | None:
    """A whole call must parse. Of a mention in a sentence, only the names must exist."""
    command, words = cli._ccs, list(words)
    while isinstance(command, click.Group) and words and re.fullmatch(r"[a-z-]+", words[0]):
        if words[0] == "help" or words[0].startswith("-"):
            return None
        name = words.pop(0)
        if not (command := command.get_command(click.Context(command), name)):
            return f"There is no command {name}."
    if isinstance(command, click.Group):
        return None
    if command.name == "run" and words and words[0].isalpha():  # As in `ccs run ls -l`.
        return None
    own = words[: words.index("--")] if "--" in words else words
    if is_whole and "--help" not in own and not any(map(_PLACEHOLDER.search, own)):
        try:
            command.make_context(command.name, words)
        except click.UsageError as error:
            if not isinstance(getattr(getattr(error, "param", None), "type", None), click.Path):
                return error.format_message()
        return None
    known = {"--help", *(flag for it in command.params for flag in it.opts + it.secondary_opts)}
    flags = (found[1] for word in own if (found := re.match(r"\[?(--[\w-]+|-[a-zA-Z])", word)))
    return next((f"There is no option {flag}." for flag in flags if flag not in known), None)
