"""Which file has a job's output. Whoever can read the job's command works that out."""

from ccs.model.output import output_label, output_path
from ccs.rpc.internal.work_pb2 import Read
from ccs.rpc.v1.request_pb2 import Command


def output_file(
    command: Command, id: int, array_id: int | None, array_index: int | None, node: str
) -> bytes:
    """Return the job's output path, or b"" if the island keeps the output or there is none."""
    if not command.directory or (command.attached and not command.output):
        return b""
    return output_path(command.directory, command.output, id, array_id, array_index, node)


def aim(read: Read, command: Command) -> None:
    """Set the path and the label of a read. With a path, `stderr` stays only if it has no file."""
    if read.stderr and command.error:
        read.stderr, command = False, Command.FromString(command.SerializeToString())
        command.output = command.error
    read.path = output_file(command, read.id, read.array_id, read.array_index, read.node)
    is_labelled = read.path and not command.append
    read.label = output_label(read.array_id or read.id, command.nonce) if is_labelled else ""
