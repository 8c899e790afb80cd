"""What a job runs: `SCRIPT [ARGUMENT]...`, or `-- COMMAND...`."""

import os
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from ccs.cli.common.output import notice
from ccs.cli.common.request_command import split_at_dashes
from ccs.model.errors import InvalidInput
from ccs.parsing.flags import given
from ccs.parsing.script import Script


def job_options(
    words: Sequence[str], values: Mapping[str, Any], island: str | None = None
) -> dict[str, Any]:
    """Turn the command line into the keywords of `Client.submit`."""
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
    job = Script.at(path, warn).job(given(values), names_island=bool(island))
    return job | {"command": before[1:] + rest[1:]}


def warn(*texts: str) -> None:
    for text in texts:
        notice(f"ccs: {text}")
