"""What a job runs: a command, or a script with options in its `#CCS` and `#SBATCH` lines."""

import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click

import ccs
from ccs.cli.output import notice
from ccs.cli.request import given, overridden, split_at_dashes
from ccs.client.command import header_line, read_script
from ccs.config.text import with_plain_spaces
from ccs.model.errors import InvalidInput
from ccs.model.notation import quoted

_DIRECTIVE = re.compile(r"#(?:CCS(?=\s|-|$)|(?i:ccs)(?=\s+-))(.*)")
_QUOTED_OR_COMMENT = re.compile(r"""(\\.|'[^']*'|"(?:\\.|[^"\\])*"?)|(?<!\S)#.*""")
_LOOKALIKE = re.compile(r"#(PBS|BSUB|\s+CCS)\s+-")


def job_options(
    words: Sequence[str],
    values: Mapping[str, Any],
    known: list[click.Option],
    island: str | None = None,
) -> dict[str, Any]:
    """The keywords of `Client.submit`, from `SCRIPT [ARGUMENT]...` or `-- COMMAND...`."""
    before, rest = split_at_dashes(words)
    if not before:
        if len(rest) < 2:
            raise InvalidInput("There is nothing to run. Give a script, or a command after --.")
        return given(values) | {"command": rest[1:]}
    path = before[0]
    if not os.path.exists(path):
        if rest:
            raise InvalidInput(f"{path!r} is a stray argument: it is no option, and no script.")
        raise InvalidInput(
            f"There is no script {path!r}. For a command, write: -- {shlex.join(before)}"
        )
    script = read_script(path)
    name = os.path.basename(path)[:64]
    asked = overridden(read_directives(path, script, known), given(values))
    if re.search(rb"^#SBATCH\s", script, re.MULTILINE):
        asked = overridden(_for_slurm(path, script, asked.get("name"), island), asked)
    return {"name": name} | asked | {"script": script, "command": before[1:] + rest[1:]}


def _for_slurm(path: str, script: bytes, name: str | None, island: str | None) -> dict[str, Any]:
    """As sbatch would read it. The job gets the SLURM_ variables too, and finds `srun`."""
    from ccs.compat.slurm import directives
    from ccs.compat.slurm.request import batch_request

    def tell(text: str) -> None:
        notice(f"ccs: {text}")

    options = {"job-name": os.path.basename(path)[:64]}
    options |= directives.read_directives(path, script, tell) | ({"job-name": name} if name else {})
    for option in sorted(options.keys() & {"test-only", "wait", "wrap"}):
        raise InvalidInput(f"{path} has #SBATCH --{option}, which only sbatch honours.")
    if "clusters" in options and not island:
        raise InvalidInput(f"{path} has #SBATCH --clusters. Name the island with --island.")
    with ccs.Client(island) as client:
        return batch_request(options, client, tell)


def read_directives(path: str, script: bytes, known: list[click.Option]) -> dict[str, Any]:
    parser = click.Command("", params=[*known], add_help_option=False)
    values: dict[str, Any] = {}
    for number, text in _directives(path, os.fsdecode(script)):
        try:
            context = parser.make_context("", _words(text), allow_extra_args=True)
            if context.args:
                raise ValueError(f"{quoted(context.args[0])} is a stray argument: it is no option.")
        except (click.UsageError, ValueError) as error:
            cause = error.format_message() if isinstance(error, click.UsageError) else error
            raise InvalidInput(f"{path}, line {number}: {cause}") from None
        for name, value in context.params.items():
            if isinstance(value, tuple):
                values[name] = values.get(name, ()) + value
            elif value is not None and value is not False:
                values[name] = value
    return given(values)


def _directives(path: str, script: str) -> Iterator[tuple[int, str]]:
    """Those above the first command. Further down, they may be the text of another script."""
    in_header, warned = True, False
    for number, line in enumerate(map(str.strip, script.split("\n")), 1):
        in_header = in_header and (not line or line.startswith("#"))
        directive = _DIRECTIVE.match(line)
        if directive and in_header:
            yield number, header_line(path, number, directive[1])
        elif not warned and (directive or (in_header and _LOOKALIKE.match(line))):
            rule = "above the first command" if directive else "in lines that begin with #CCS"
            notice(f"ccs: {path}, line {number} is ignored: options count only {rule}.")
            warned = True


def _words(text: str) -> list[str]:
    # shlex's own comments would also cut a word such as run#2.
    return shlex.split(_QUOTED_OR_COMMENT.sub(r"\1", with_plain_spaces(text)))
