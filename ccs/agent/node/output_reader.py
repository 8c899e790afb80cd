"""Reads jobs' output, and keeps the output of attached jobs for some days."""

import asyncio
import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Container
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ccs.agent.job.output_owner import label_of, own_file
from ccs.agent.job.spec import CannotStart, shown
from ccs.agent.job.user_files import open_to_read
from ccs.agent.job.users import acting_as, look_up
from ccs.model.time import DAY
from ccs.rpc.internal import work_pb2 as pb

KEEP_DAYS = 7
_CHUNK = 1024 * 1024
_THREADS_PER_USER = 4


class Outputs:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._readers: defaultdict[str, ThreadPoolExecutor] = defaultdict(
            lambda: ThreadPoolExecutor(_THREADS_PER_USER, "output")
        )
        directory.mkdir(parents=True, exist_ok=True)

    def kept(self, id: int, *, stderr: bool) -> Path:
        return self._directory / f"{id}.{'err' if stderr else 'out'}"

    async def read(self, request: pb.Read, *, running: bool) -> pb.Chunk:
        """Read the output so far. A file system that hangs blocks only that user's reads."""
        if request.path and request.stderr:  # Stderr went into the same file as stdout.
            return pb.Chunk()
        path = request.path or bytes(self.kept(request.id, stderr=request.stderr))
        try:
            readers = self._readers[request.user]
            return await asyncio.wrap_future(readers.submit(_read, path, request))
        except FileNotFoundError:
            if running or request.wait or request.stderr:
                return pb.Chunk()
            if request.path:
                return pb.Chunk(error=f"{shown(path)} does not exist on {request.node}.")
            return pb.Chunk(error=f"There is no output. It is kept for {KEEP_DAYS} days.")
        except OSError as error:
            return pb.Chunk(error=f"{shown(path)} cannot be read: {str(error.strerror).lower()}.")
        except (ValueError, CannotStart) as error:
            return pb.Chunk(error=f"{shown(path)} cannot be read: {error}.")

    def prune(self, running: Container[str]) -> None:
        """Delete old output files, except for the jobs whose ids are in `running`."""
        oldest = time.time() - KEEP_DAYS * DAY
        for file in self._directory.glob("*"):
            with contextlib.suppress(OSError):
                if file.stat().st_mtime < oldest and file.stem not in running:
                    file.unlink()


def _read(path: bytes, request: pb.Read) -> pb.Chunk:
    user = look_up(request.user, request.node) if request.user or request.path else None
    with acting_as(user if request.path else None):
        label = request.label.encode()
        if (file := open_to_read(own_file(path, label), plain=True)) is None:
            return pb.Chunk(error=f"The output went to {shown(path)}, which is not a plain file.")
        try:
            if label and label_of(file) not in (label, None):
                return pb.Chunk(error=f"A later job has overwritten {shown(path)}.")
            return pb.Chunk(data=os.pread(file, _CHUNK, request.offset))
        finally:
            os.close(file)
