"""`#SBATCH` lines."""

import os
import re
from collections.abc import Callable, Iterator

from ccs.compat.slurm.arguments import Given
from ccs.compat.slurm.options import SBATCH, overridden
from ccs.model.errors import InvalidInput

_DIRECTIVE = re.compile(r"(\s*)#SBATCH(?=\s|-|$)(.*)")
_TOKEN = re.compile(r"""\s+|#.*|"([^"]*)"|'([^']*)'|\\(.)|([^\s"'#\\]+)|(.)""")


def read_directives(path: str, script: bytes, notice: Callable[[str], None]) -> Given:
    given: Given = {}
    for number, text in _directives(path, os.fsdecode(script), notice):
        try:
            options, operands = SBATCH.read(_words(text))
            if operands and operands[0] in ("hetjob", "packjob"):
                raise InvalidInput("ccs has no heterogeneous jobs. Submit the parts one by one.")
            if operands:
                raise InvalidInput(f"{operands[0]!r} is a stray argument: it is no option.")
        except InvalidInput as error:
            raise InvalidInput(f"{path}, line {number}: {error}") from None
        if "mail-type" in options and "mail-type" in given:
            options["mail-type"] += "," + given["mail-type"]
        given = overridden(given, options)
    return given


def _directives(path: str, script: str, notice: Callable[[str], None]) -> Iterator[tuple[int, str]]:
    """As in Slurm, only those count that begin their line, above the first command."""
    in_header, warned = True, False
    for number, line in enumerate(script.split("\n"), 1):
        in_header = in_header and line.strip()[:1] in ("", "#")
        if not (directive := _DIRECTIVE.match(line)):
            continue
        if in_header and not directive[1]:
            yield number, directive[2]
        elif not warned:
            rule = "at the start of a line" if in_header else "above the first command"
            notice(f"{path}, line {number} is ignored: #SBATCH counts only {rule}.")
            warned = True


def _words(text: str) -> list[str]:
    """Slurm's own quoting: unlike in a shell, a # starts a comment even within a word."""
    words: list[str | None] = [None]
    for token in _TOKEN.finditer(text):
        if token[5]:
            raise InvalidInput(f"A {token[5]} is left open.")
        if token.lastindex:
            words[-1] = (words[-1] or "") + token[token.lastindex]
        else:
            words.append(None)
    return [word for word in words if word is not None]
