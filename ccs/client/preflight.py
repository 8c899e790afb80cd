"""What would keep a job from starting, as far as this host's files show it."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from ccs.model.output import output_path
from ccs.rpc.v1 import island_pb2 as api
from ccs.rpc.v1.request_pb2 import Command

_FIRST_LINE = re.compile(rb"\s*#![ \t]*(\S+)(?:[ \t]+([^-=\s][^=\s]*)$)?", re.MULTILINE)
_STARTS_STEPS = re.compile(rb"^[ \t]*(srun|ccs exec) ", re.MULTILINE)
_UNKNOWN_YET = re.compile(rb"%(\d{0,2}[jA]|N)")


class Finding(NamedTuple):
    fact: str
    way_out: str = ""
    """The way out is set only if the job would fail."""


def inspect_files(submit: api.SubmitRequest) -> Iterator[Finding]:
    command = submit.command
    directory = command.directory
    if b"\0" in directory + command.output + command.error + command.input:
        return  # The island refuses a NUL in a path.
    if not (os.path.isdir(directory) and os.access(directory, os.X_OK)):
        fault = "cannot be entered" if os.path.exists(directory) else "does not exist"
        yield Finding(f"The directory {_shown(directory)} {fault}", "Name another with --chdir.")
        return
    if command.container.image:
        yield from _of_container(command)
    if command.output or command.error:
        patterns = {command.error: "--error", command.output: "--output"}
        found = (_of_output(directory, it, option) for it, option in patterns.items() if it)
        yield from dict.fromkeys(filter(None, found))
    if not (command.output or command.attached or os.access(directory, os.W_OK)):
        yield Finding(
            f"The output cannot be written in {_shown(directory)}", "Name a file with --output."
        )
    if command.input and not _UNKNOWN_YET.search(command.input):
        indices = submit.array.indices[:] or [0]
        for path in dict.fromkeys(output_path(directory, command.input, 0, 0, i) for i in indices):
            if os.path.isdir(path) or not os.access(path, os.R_OK):
                fault = "cannot be read" if os.path.exists(path) else "does not exist"
                yield Finding(f"The input {_shown(path)} {fault}", "Name another with --input.")
                break


def missing_program(submit: api.SubmitRequest) -> str | None:
    """Return the command or interpreter if the job's PATH does not lead to it on this host."""
    command = submit.command
    if command.container.image:
        return None
    if first_line := _FIRST_LINE.match(command.script):
        is_env = first_line[1].endswith(b"/env")
        name = first_line[2] if is_env and first_line[2] else first_line[1]
    elif command.script or command.wrapper:  # A wrapper may run the program in a container.
        return None
    else:
        name = command.arguments[0]
    path = next((it[5:] for it in command.environment if it.startswith(b"PATH=")), b"/usr/bin:/bin")
    places = [b""] if b"/" in name else path.split(b":")
    files = (os.path.join(command.directory, place, name) for place in places)
    is_found = any(os.access(it, os.X_OK) and not os.path.isdir(it) for it in files)
    return None if is_found else _shown(name)


def _of_container(command: Command) -> Iterator[Finding]:
    image = command.container.image
    if image.startswith(b"/") and not os.path.exists(image):
        yield Finding(f"The image {_shown(image)} does not exist", "Name another with --image.")
    for path in (it.source for it in command.container.mounts if not os.path.exists(it.source)):
        yield Finding(f"The mount {_shown(path)} does not exist", "Name another with --mount.")
    if starter := _STARTS_STEPS.search(command.script):
        yield Finding(
            f"The script runs in the container, which may lack `{_shown(starter[1])}`. "
            "If it does, give the image to that command, and not to the job"
        )


def _of_output(directory: bytes, pattern: bytes, option: str) -> Finding | None:
    """Check an output path. The node creates any missing directories of it."""
    way_out = f"Name another file with {option}."
    path = nearest = os.path.join(directory, pattern.replace(b"%%", b"%"))
    if os.path.isdir(path):
        return Finding(f"The output {_shown(path)} is a directory", way_out)
    while not os.path.exists(nearest):
        nearest = os.path.dirname(nearest)
    is_usable = nearest == path or os.path.isdir(nearest)
    if path.endswith(b"/") or not (is_usable and os.access(nearest, os.W_OK)):
        # An operator may have made a directory for each node, or for each index.
        if is_usable and b"%" in os.path.dirname(path[len(nearest) :]):
            return None
        return Finding(f"The output {_shown(path)} cannot be written", way_out)
    if nearest not in (path, os.path.dirname(path)):
        return Finding(f"The directory {_shown(os.path.dirname(path))} is made when the job starts")
    return None


def _shown(path: bytes) -> str:
    return path.decode(errors="backslashreplace")
