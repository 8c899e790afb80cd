"""Collects a task's results: its stdout, and the files in its {outdir}."""

import os
from collections.abc import Mapping, MutableSequence, Sequence

from ccs.campaigns.pilot.errors import Failure
from ccs.client.campaigns import files
from ccs.client.campaigns.limits import MAX_OUTPUTS, MAX_PIECES
from ccs.model.errors import InvalidInput
from ccs.rpc.v1 import campaign_pb2 as pb


def collect(
    stdout: bytes, outdir: bytes | None, outputs: MutableSequence[pb.Output]
) -> list[bytes]:
    """Add the results to `outputs` and return their paths. With `outdir`, skip an empty stdout."""
    paths = {} if outdir and not os.path.getsize(stdout) else {b"": stdout}
    for directory, _, names in os.walk(outdir, onerror=_unread, followlinks=True) if outdir else ():
        for path in filter(os.path.isfile, (os.path.join(directory, name) for name in names)):
            paths[os.path.relpath(path, outdir)] = os.path.realpath(path)
        if len(paths) > MAX_OUTPUTS + 1:
            raise Failure("too many files", f"{{outdir}} may hold {MAX_OUTPUTS:,}. Pack them.")
    for name in sorted(paths):
        try:
            outputs.append(pb.Output(name=name, file=files.describe(paths[name])))
        except PermissionError:
            raise Failure("stage-out", f"{os.fsdecode(name)} cannot be read.") from None
    return [paths[name] for name in sorted(paths)]


def _unread(error: OSError) -> None:
    raise Failure("stage-out", f"{os.fsdecode(error.filename)} cannot be read.")


def places(step: pb.Step, task: pb.TaskSpec) -> list[bytes]:
    """Return the paths, relative to a store, of a task's stdout and its result directory."""
    directory = os.path.join(step.folder.encode(), task.name)
    return [directory + step.suffix.encode(), directory]


def place(step: pb.Step, task: pb.TaskSpec, output: pb.Output) -> bytes:
    """Return the path of one result, relative to a store."""
    stdout, directory = places(step, task)
    return directory + b"/" + output.name if output.name else stdout


def cut(
    outputs: Sequence[pb.Output], paths: Sequence[bytes], followers: Mapping[int, pb.Step]
) -> None:
    """Record the pieces for each later step that splits, since the service cannot read files."""
    total = 0
    for at, step in followers.items():
        for output, path in zip(outputs, paths, strict=True) if step.HasField("split") else ():
            if not output.name and len(outputs) > 1:
                continue  # The files are handed on, and stdout is not.
            try:
                with files.open_url(path) as file:
                    for offset, size, sha256 in files.pieces(file, step.split):
                        output.pieces[at].pieces.add(offset=offset, size=size, sha256=sha256)
                        if (total := total + 1) > MAX_PIECES:
                            raise InvalidInput(
                                f"It has over {MAX_PIECES:,} pieces. Make larger ones."
                            )
            except InvalidInput as error:
                raise Failure("split", f"{step.name} cannot split its result. {error}") from None
