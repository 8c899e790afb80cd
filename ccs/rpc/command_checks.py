"""Refuses commands and steps that are invalid or too large. A client checks those that it seals."""

import posixpath
import re
from collections.abc import Collection, Iterable

from ccs.model import limits
from ccs.model.errors import InvalidInput
from ccs.rpc.v1.request_pb2 import Command, Container, Terminal
from ccs.rpc.v1.tasks_pb2 import RunTasksRequest

_MAX_PATH_BYTES = 4096
_OWN_STREAM = re.compile(rb"/+(dev/(stdin|stdout|stderr|fd)|proc/(self|thread-self))(/|$)")
_MAX_MOUNTS = 100
_IMAGE_NAME = re.compile(rb"[A-Za-z0-9][\w.:/@+-]*")


def check_command(command: Command) -> None:
    if not command.script and not (command.arguments and command.arguments[0]):
        raise InvalidInput("A job needs a script or a command.")
    if not command.directory.startswith(b"/"):
        raise InvalidInput("A job's directory must be an absolute path.")
    files = {"--output": command.output, "--error": command.error, "--input": command.input}
    words, paths = [*command.wrapper, *command.arguments], [command.directory, *files.values()]
    environment = command.environment[:]
    _check_launch([*words, *paths], environment)
    if max(map(len, paths)) > _MAX_PATH_BYTES:
        raise InvalidInput(f"A path may have at most {_MAX_PATH_BYTES} bytes.")
    for option, path in files.items():
        if path and _OWN_STREAM.match(posixpath.normpath(posixpath.join(command.directory, path))):
            raise InvalidInput(
                f"{option} is opened on the job's node, where /dev/stdout and its like are not "
                f"yours. To have it here, use `ccs run` without {option}, or `ccs logs -f ID`."
            )
    if len(command.script) + sum(len(a) + 1 for a in words) > limits.MAX_SCRIPT_BYTES:
        raise InvalidInput(
            "A script and its arguments may have at most 1 MiB. Keep data in a file of its own."
        )
    if sum(map(len, environment)) > limits.MAX_ENVIRONMENT_BYTES:
        raise InvalidInput("The environment may have at most 1 MiB. Use --clean-env.")
    if not 0 <= command.resize_signal <= 64:
        raise InvalidInput(f"There is no signal {command.resize_signal}. They run from 1 to 64.")
    if command.umask > 0o777:
        raise InvalidInput("A umask is at most 0777.")
    check_terminal(command.terminal)
    if command.HasField("container"):
        check_container(command.container)


def check_step(step: RunTasksRequest) -> None:
    check_step_key(step.key)
    check_terminal(step.terminal)
    check_container(step.container)
    if not (step.tasks and step.arguments and step.arguments[0]):
        raise InvalidInput("A step needs a command, and at least one task.")
    if step.directory[:1] not in (b"", b"/"):
        raise InvalidInput("A step's directory must be an absolute path.")
    if step.master_port > 0xFFFF:
        raise InvalidInput("A port is at most 65535.")
    if step.umask > 0o777:
        raise InvalidInput("A umask is at most 0777.")
    variables = [*step.environment, *(entry for task in step.tasks for entry in task.environment)]
    arguments = [*step.arguments, *(word for task in step.tasks for word in task.arguments)]
    _check_launch([*step.arguments, step.directory], variables)
    if any(b"\0" in word for word in arguments):
        raise InvalidInput("An argument cannot hold a NUL character.")
    if sum(map(len, step.environment)) > limits.MAX_ENVIRONMENT_BYTES:
        raise InvalidInput("The environment may have at most 1 MiB.")
    if any(offset < 0 for offset in step.offsets.values()):
        raise InvalidInput("An offset cannot be negative.")
    if step.HasField("mpi"):
        _check_world(step)


def _check_world(step: RunTasksRequest) -> None:
    if not re.fullmatch(r"[A-Za-z0-9-]{32,64}", step.mpi.name):
        raise InvalidInput("An MPI world's name must be 32 to 64 letters, digits and hyphens.")
    nodes, used = dict(enumerate(step.mpi.nodes)), [task.node for task in step.tasks]
    if [nodes.get(place) for place in step.mpi.places] != used or len(nodes) != len(set(used)):
        raise InvalidInput("An MPI world must list each of the step's nodes once, and each task.")


def check_step_key(key: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9]{8,32}", key):
        raise InvalidInput("A step's key must be 8 to 32 letters and digits.")


def check_terminal(terminal: Terminal) -> None:
    if max(terminal.rows, terminal.columns) > 0xFFFF:
        raise InvalidInput("A terminal has at most 65,535 rows and columns.")


def _check_launch(words: Iterable[bytes], environment: Collection[bytes]) -> None:
    """Refuse arguments and variables with which no process can be started."""
    if b"\0" in b"".join([*words, *environment]):
        raise InvalidInput("Arguments, paths and the environment cannot hold a NUL byte.")
    if -1 in [entry.find(b"=", 1) for entry in environment]:
        raise InvalidInput("Each entry of the environment must be NAME=VALUE.")


def check_container(container: Container) -> None:
    image = container.image
    if not image:
        if container.ListFields():
            raise InvalidInput("A container needs an image. Name one with --image.")
        return
    if len(container.mounts) > _MAX_MOUNTS:
        raise InvalidInput(f"A container may have at most {_MAX_MOUNTS} mounts.")
    paths = [path for it in container.mounts for path in (it.source, it.destination)]
    paths.append(container.directory or b"/")
    _check_launch([image, *paths, *container.variables], ())
    if max(map(len, [image, *paths])) > _MAX_PATH_BYTES:
        raise InvalidInput(f"An image or a path may have at most {_MAX_PATH_BYTES} bytes.")
    if not (image.startswith(b"/") or _IMAGE_NAME.fullmatch(image)):
        raise InvalidInput(
            "--image takes a name such as ubuntu:24.04, or a path that begins with ./ or /."
        )
    if not all(path.startswith(b"/") for path in paths):
        raise InvalidInput("A container's mounts and working directory must be absolute paths.")
    if any(not it.destination.strip(b"/") for it in container.mounts):
        raise InvalidInput("A mount at / would hide the image. Give it a place, as in /:/host.")
    if sum(len(name) + 1 for name in container.variables) > limits.MAX_ENVIRONMENT_BYTES:
        raise InvalidInput("The environment may have at most 1 MiB.")
