"""Puts a task's values into its command, as data.

In an argument, a placeholder is replaced by its value. In the script of `sh -c` that would make
the value shell text, so there it is replaced by a variable that holds the value.
"""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from ccs.model.errors import InvalidInput

_PLACEHOLDER = re.compile(rb"\{\{([^{}]+)\}\}|(?<!\$)\{([^{}]+)\}")
_SHELLS = {b"sh", b"bash", b"dash", b"ash", b"ksh", b"mksh", b"zsh", b"csh", b"tcsh", b"fish"}
_TAKES_A_SCRIPT = re.compile(rb"-[a-zA-Z]*c[a-zA-Z]*")
_TAKES_A_NAME = re.compile(rb"[-+][a-zA-Z]*[oO][a-zA-Z]*")
_HERE_DOCUMENT = re.compile(rb"""<<-?[ \t]*([^\s;|&<>()]+)""")
_TOKEN = {b"'": re.compile(rb"'"), b'"': re.compile(rb'\\.|\$\(\(?|["`]', re.DOTALL)}
_UNQUOTED_TOKEN = re.compile(rb"""\\.|\(\(?|['"`)\n]|<<+|(?<!\S)#[^\n]*""", re.DOTALL)
_CLOSES = {b"'": b"'", b'"': b'"', b"`": b"`", b"(": b")", b"((": b")"}


class Template:
    def __init__(self, command: Sequence[bytes]) -> None:
        self._command = list(command)
        self._scripts = set(_scripts(self._command))
        self.names = {name for word in command for name in names_in(word)}

    def fill(
        self, values: Mapping[str, bytes], inputs: Sequence[bytes] = ()
    ) -> tuple[list[bytes], dict[bytes, bytes]]:
        """The arguments, and the variables that they need."""
        arguments: list[bytes] = []
        variables: dict[bytes, bytes] = {}

        def refer(name: str, before: bytes) -> bytes:
            variable = b"CCS_VALUE_%d" % len(variables)
            variables[variable] = values[name]
            return _reference(variable, values[name], before)

        for place, word in enumerate(self._command):
            if word == b"{inputs}":
                arguments += inputs
            elif place in self._scripts:
                arguments.append(_replace(word, values, refer))
            else:
                arguments.append(filled(word, values))
        return arguments, variables


def names_in(word: bytes) -> set[str]:
    return {os.fsdecode(found[2]) for found in _PLACEHOLDER.finditer(word) if found[2]}


def filled(word: bytes, values: Mapping[str, bytes]) -> bytes:
    return _replace(word, values, lambda name, _: values[name]) if b"{" in word else word


def _replace(word: bytes, known: Collection[str], by: Callable[[str, bytes], bytes]) -> bytes:
    """Other braces are the command's own, as in awk. Doubled ones are taken as single."""

    def replacement(found: re.Match[bytes]) -> bytes:
        if (name := os.fsdecode(found[1] or found[2])) not in known:
            return found[0]
        return found[0][1:-1] if found[1] else by(name, word[: found.start()])

    return _PLACEHOLDER.sub(replacement, word)


def _scripts(command: Sequence[bytes]) -> Iterator[int]:
    """The shell need not come first: `env`, `nice` or `mpirun` may."""
    after_shell = after_flag = False
    for place, word in enumerate(command):
        if after_shell and _TAKES_A_NAME.fullmatch(command[place - 1]):
            continue  # As in `-o pipefail`.
        if after_flag and not word.startswith((b"-", b"+")):
            yield place
            after_shell = after_flag = False
        elif after_shell and _TAKES_A_SCRIPT.fullmatch(word):
            after_flag = True
        elif os.path.basename(word) in _SHELLS:
            after_shell = True


def _left_open(before: bytes) -> list[bytes]:
    """The quotes and brackets that are open at the end of this much of a script."""
    opened, place = [b""], 0
    delimiters: list[bytes] = []
    while found := _TOKEN.get(opened[-1], _UNQUOTED_TOKEN).search(before, place):
        token, place = found[0].removeprefix(b"$"), found.end()
        if token == _CLOSES.get(opened[-1]):
            opened.pop()
        elif token in _CLOSES:
            opened += [token] * len(token)
        elif b"((" not in opened and (here := _HERE_DOCUMENT.match(before, found.start())):
            delimiters.append(here[1].translate(None, b"'\"\\"))
        while token == b"\n" and delimiters:
            last_line = re.compile(rb"^\t*%s\n" % re.escape(delimiters.pop(0)), re.MULTILINE)
            if not (end := last_line.search(before, place)):
                # It knows no quotes, and its reader may well take it for code.
                raise InvalidInput(
                    "A placeholder cannot stand in a here-document. "
                    "Put it into a variable above: export name={item}"
                )
            place = end.end()
    return opened


def _reference(variable: bytes, value: bytes, before: bytes) -> bytes:
    """One word with the variable's value, in whatever quotes the script has open."""
    opened = _left_open(before)
    if b"((" in opened and opened[-1] in (b"(", b"(("):
        # Arithmetic takes no quotes, and bash would run what it finds in a subscript.
        if not re.fullmatch(rb"[-+]?\d+", value):
            raise InvalidInput(
                f"{os.fsdecode(value)[:80]!r} is no whole number, as $((...)) needs."
            )
        return b"${%s}" % variable
    return {b'"': b"${%s}", b"'": b"'\"${%s}\"'"}.get(opened[-1], b'"${%s}"') % variable
