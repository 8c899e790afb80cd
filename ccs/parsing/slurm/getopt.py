"""Parses command lines like `getopt_long`: abbreviated, bundled, and after operands.

Python's `getopt` has neither optional values (before 3.14) nor several names for one option.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from ccs.model.errors import InvalidInput

T = TypeVar("T")

Given: TypeAlias = dict[str, str]
"""Option values, keyed by each option's first long name. A flag's value is empty."""

_SPEC = re.compile(r"(?:(\w),)?([\w|-]+)([=+?]?)")


class _Option(NamedTuple):
    name: str
    takes: str


class HelpWanted(Exception):
    """Raised for --help and --version, with the text to print."""


class Grammar:
    """A command's options, from specs such as `H,hold`, `J,job-name=` and `clusters|cluster=`.

    `=` takes a value, `+` a value that a repeat adds to, and `?` an optional, attached value.
    """

    def __init__(self, specs: str, *, quietly: str = "") -> None:
        """Options in `quietly` are read like the others, and left out of the help."""
        self._short: dict[str, _Option] = {}
        self._long: dict[str, _Option] = {}
        self._help = []
        shown = specs.split()
        for spec in [*quietly.split(), "help|usage", "V,version", *shown]:
            match = _SPEC.fullmatch(spec)
            assert match, spec
            letter, names, takes = match[1], match[2].split("|"), match[3]
            option = _Option(names[0], takes)
            self._long |= dict.fromkeys(names, option)
            if letter:
                self._short[letter] = option
            if spec in shown:
                value = {"": "", "?": "[=VALUE]"}.get(takes, "=VALUE")
                self._help.append(f"  {f'-{letter},' if letter else '':3} --{names[0]}{value}")

    def takes(self, name: str) -> str | None:
        """Return an option's mark: "=", "+", "?", or "" for a flag. None if it is unknown."""
        return self._long[name].takes if name in self._long else None

    def read(
        self, words: Sequence[str], *, mixed: bool = True, earlier: Given | None = None
    ) -> tuple[Given, list[str]]:
        """Return the options, in the order of their last mention, and the operands.

        Unless `mixed`, the first operand ends the options. The words continue `earlier` options.
        """
        given = dict(earlier or {})
        operands: list[str] = []
        rest = iter(words)
        for word in rest:
            if word == "--":
                operands += rest
            elif word == "-" or not word.startswith("-"):
                operands += [word] if mixed else [word, *rest]
            else:
                for option, value in self._options(word, rest):
                    before = given.pop(option.name, "")
                    adds = before and option.takes == "+"
                    given[option.name] = f"{before},{value}" if adds else value
        if "help" in given:
            raise HelpWanted("\n".join(["Options, as in Slurm:", *self._help]))
        if "version" in given:
            raise HelpWanted(f"slurm {VERSION}")
        return given, operands

    def _options(self, word: str, rest: Iterator[str]) -> Iterator[tuple[_Option, str]]:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            option = self._complete(name)
            if equals and not option.takes:
                raise InvalidInput(f"--{option.name} takes no value.")
            yield option, value if equals else _next_value(option, rest)
            return
        for place, letter in enumerate(word[1:], 2):
            if letter not in self._short:
                raise InvalidInput(f"unrecognized option '-{letter}'. --help lists the options.")
            option = self._short[letter]
            if option.takes:
                yield option, word[place:] or _next_value(option, rest)
                return
            yield option, ""

    def _complete(self, start: str) -> _Option:
        if start in self._long:
            return self._long[start]
        found = {option for name, option in self._long.items() if name.startswith(start)}
        if len(found) > 1:
            names = ", ".join(sorted(f"--{option.name}" for option in found))
            raise InvalidInput(f"option '--{start}' is ambiguous: it could be {names}.")
        if not found:
            raise InvalidInput(f"unrecognized option '--{start[:80]}'. --help lists the options.")
        return found.pop()


VERSION = "22.05.8"
"""The Slurm version that the commands are compared with. Clients choose their options by it."""


def _next_value(option: _Option, rest: Iterator[str]) -> str:
    value = next(rest, None) if option.takes in ("=", "+") else ""
    if value is None:
        raise InvalidInput(f"--{option.name} needs a value.")
    return value


def read(given: Given, name: str, parse: Callable[[str], T]) -> T | None:
    """Parse an option's value, if it is given. An error names the option."""
    try:
        return parse(given[name]) if name in given else None
    except InvalidInput as error:
        raise InvalidInput(f"--{name}: {error}") from None


def items(text: str | None) -> list[str]:
    """Split a comma-separated list."""
    return (text or "").replace(",", " ").split()
