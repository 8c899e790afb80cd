"""Puts a task's values into its command, as data.

In an argument, a placeholder is replaced by its value. In the script of `sh -c` that would make
the value shell text, so there it is replaced by a variable that holds the value.
"""

import difflib
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from ccs.model.errors import InvalidInput

_PLACEHOLDER = re.compile(rb"\{\{([^{}]+)\}\}|(?<!\$)\{([^{}]+)\}")
_WORD = re.compile(r"[^\W\d]\w*([.-]\w+)*")
_FORMATTED = re.compile(r"(![rsa])?(:[<>^]?[\d.]+[a-z]?)?$")
_AWK_STATEMENTS = {"print", "next", "nextfile", "exit", "getline", "break", "continue", "return"}
_OPENS_ITS_OWN = re.compile(rb"([%@^]|\\[a-zA-Z]+)$")
"""Matches where braces are a command's own, as in %{http_code}, HEAD^{tree}, @{u} and \\p{L}."""
_SHELLS = {b"sh", b"bash", b"dash", b"ash", b"ksh", b"mksh", b"zsh", b"csh", b"tcsh", b"fish"}
_TAKES_A_SCRIPT = re.compile(rb"-[a-zA-Z]*c[a-zA-Z]*")
_TAKES_A_NAME = re.compile(rb"[-+][a-zA-Z]*[oO][a-zA-Z]*")
_HERE_DOCUMENT = re.compile(rb"""<<-?[ \t]*([^\s;|&<>()]+)""")
_TOKEN = {b"'": re.compile(rb"'"), b'"': re.compile(rb'\\.|\$\(\(?|["`]', re.DOTALL)}
_UNQUOTED_TOKEN = re.compile(rb"""\\.|\(\(?|['"`)\n]|<<+|(?<!\S)#[^\n]*""", re.DOTALL)
_CLOSES = {b"'": b"'", b'"': b'"', b"`": b"`", b"(": b")", b"((": b")"}


class Template:
    def __init__(self, command: Sequence[bytes], literals: Collection[str] = ()) -> None:
        """`literals` are not placeholders, but their doubled braces still become single."""
        self._command, self._literals = list(command), set(literals)
        self._scripts = set(_scripts(self._command))
        self.names = {name for word in command for name in names_in(word)}

    def fill(
        self, values: Mapping[str, bytes], inputs: Sequence[bytes] = ()
    ) -> tuple[list[bytes], dict[bytes, bytes]]:
        """Return the arguments, and the environment variables that they refer to."""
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
                arguments.append(_replace(word, values, refer, self._literals))
            else:
                arguments.append(filled(word, values, self._literals))
        return arguments, variables


def names_in(word: bytes) -> set[str]:
    return {os.fsdecode(found[2]) for found in _PLACEHOLDER.finditer(word) if found[2]}


def strays(command: Sequence[bytes], known: Collection[str]) -> tuple[list[str], list[str]]:
    """Return the unknown names that look like placeholders, in single and in doubled braces."""
    folded = [name.lower() for name in known]
    single: set[str] = set()
    doubled: set[str] = set()
    for word in command:
        for found in _PLACEHOLDER.finditer(word):
            if (name := os.fsdecode(found[1] or found[2])) in known:
                continue
            bare = _FORMATTED.sub("", name).strip().lower()
            is_near = bool(difflib.get_close_matches(bare, folded, cutoff=0.8))
            if found[1] and (is_near or _WORD.fullmatch(name)):
                doubled.add(name)
            elif found[2] and (is_near or _WORD.fullmatch(name)):
                is_own = name in _AWK_STATEMENTS or _OPENS_ITS_OWN.search(word[: found.start()])
                single.update([] if is_own else [name])
    return sorted(single), sorted(doubled)


def unset_variables(command: Sequence[bytes], known: Collection[str]) -> list[str]:
    """Return the placeholders written as ${name}, where nothing sets such a variable."""
    text = os.fsdecode(b" ".join(command))
    return [
        name
        for name in re.findall(r"\$\{(\w+)\}", text)
        if name in known
        and not (name.isdigit() or name in os.environ or re.search(rf"(?<![\w{{$-]){name}\b", text))
    ]


def filled(word: bytes, values: Mapping[str, bytes], literals: Collection[str] = ()) -> bytes:
    return _replace(word, values, lambda name, _: values[name], literals) if b"{" in word else word


def _replace(
    word: bytes,
    known: Collection[str],
    by: Callable[[str, bytes], bytes],
    literals: Collection[str],
) -> bytes:
    """Replace known placeholders, and undouble escaped ones. Other braces stay, as for awk."""

    def replacement(found: re.Match[bytes]) -> bytes:
        name = os.fsdecode(found[1] or found[2])
        if found[1]:
            return found[0][1:-1] if name in known or name in literals else found[0]
        return by(name, word[: found.start()]) if name in known else found[0]

    return _PLACEHOLDER.sub(replacement, word)


def _scripts(command: Sequence[bytes]) -> Iterator[int]:
    """Yield the positions of shell scripts. The shell may follow `env`, `nice` or `mpirun`."""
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
    """Return the quotes and brackets that are still open after this part of a script."""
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
                # Quotes do not work in a here-document, and its reader may run it as code.
                raise InvalidInput(
                    "A placeholder cannot stand in a here-document. "
                    "Put it into a variable above: export name={item}"
                )
            place = end.end()
    return opened


def _reference(variable: bytes, value: bytes, before: bytes) -> bytes:
    """Return shell text that expands to the variable as one word, whatever quotes are open."""
    opened = _left_open(before)
    if b"((" in opened and opened[-1] in (b"(", b"(("):
        # Arithmetic takes no quotes, and bash would run what it finds in a subscript.
        if not re.fullmatch(rb"[-+]?\d+", value):
            raise InvalidInput(
                f"{os.fsdecode(value)[:80]!r} is no whole number, as $((...)) needs."
            )
        return b"${%s}" % variable
    return {b'"': b"${%s}", b"'": b"'\"${%s}\"'"}.get(opened[-1], b'"${%s}"') % variable
