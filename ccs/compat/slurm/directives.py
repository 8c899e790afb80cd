"""`#SBATCH` lines."""

import os
import re
from collections.abc import Callable, Iterator

from ccs.client.command import header_line
from ccs.compat.slurm.arguments import Given, HelpWanted
from ccs.compat.slurm.options import SBATCH, overridden
from ccs.model.errors import InvalidInput
from ccs.model.notation import quoted

_DIRECTIVE = re.compile(r"(\s*)#SBATCH(?=\s|-|$)(.*)")
_FOREIGN = re.compile(r"#(PBS|BSUB)\s+-")
_TOKEN = re.compile(
    r"""\s+|#.*|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|(\\.|[^\s"'#\\]+)|\\$|(.)""", re.DOTALL
)


def read_directives(path: str, script: bytes, notice: Callable[[str], None]) -> Given:
    given: Given = {}
    for number, text in _directives(path, os.fsdecode(script), notice):
        try:
            options, operands = SBATCH.read(_words(text))
            if operands and operands[0].lower() in ("hetjob", "packjob"):
                raise InvalidInput("ccs has no heterogeneous jobs. Submit the parts one by one.")
            if operands:
                raise InvalidInput(f"{quoted(operands[0])} is a stray argument: it is no option.")
        except HelpWanted:
            raise InvalidInput(
                f"{path}, line {number}: -h and -V only print a text. Remove the option."
            ) from None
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
        if in_header and not warned and (foreign := _FOREIGN.match(line)):
            notice(f"{path}, line {number} is ignored: ccs reads no #{foreign[1]} lines.")
            warned = True
        if not (directive := _DIRECTIVE.match(line)):
            continue
        if in_header and not directive[1]:
            yield number, header_line(path, number, directive[2])
        elif not warned:
            rule = "at the start of a line" if in_header else "above the first command"
            notice(f"{path}, line {number} is ignored: #SBATCH counts only {rule}.")
            warned = True


def _words(text: str) -> list[str]:
    """Slurm's own quoting: a # starts a comment even within a word, and a \\ works in quotes."""
    words: list[str | None] = [None]
    for token in _TOKEN.finditer(text):
        if token[4]:
            raise InvalidInput(f"A {token[4]} is left open.")
        if token.lastindex:
            words[-1] = (words[-1] or "") + re.sub(r"\\(.)", r"\1", token[token.lastindex])
        else:
            words.append(None)
    return [word for word in words if word is not None]
