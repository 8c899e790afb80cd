"""Reads what jobs have written, and keeps the output of attached ones for a while."""

import asyncio
import contextlib
import os
import stat
import time
from collections.abc import Container
from pathlib import Path

from ccs.agent.job import shown
from ccs.model.time import DAY
from ccs.rpc.internal import work_pb2 as pb

KEEP_DAYS = 7
_CHUNK = 1024 * 1024


class Outputs:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        directory.mkdir(parents=True, exist_ok=True)

    def kept(self, id: int, *, stderr: bool) -> Path:
        return self._directory / f"{id}.{'err' if stderr else 'out'}"

    async def read(self, request: pb.Read, *, running: bool) -> pb.Chunk:
        """What is there now. A file system that hangs holds up a thread, and not the agent."""
        if request.path and request.stderr:  # It went into the same file as stdout.
            return pb.Chunk()
        path = request.path or bytes(self.kept(request.id, stderr=request.stderr))
        try:
            return await asyncio.to_thread(_read, path, request.offset)
        except FileNotFoundError:
            if running or request.wait or request.stderr:
                return pb.Chunk()
            if request.path:
                return pb.Chunk(error=f"{shown(path)} does not exist on {request.node}.")
            return pb.Chunk(error=f"There is no output. It is kept for {KEEP_DAYS} days.")
        except OSError as error:
            return pb.Chunk(error=f"{shown(path)} cannot be read: {str(error.strerror).lower()}.")
        except ValueError as error:
            return pb.Chunk(error=f"{shown(path)} cannot be read: {error}.")

    def prune(self, running: Container[str]) -> None:
        """Delete what nobody has written to for long, except for the jobs with these ids."""
        for file in self._directory.glob("*"):
            with contextlib.suppress(OSError):
                if (
                    file.stat().st_mtime < time.time() - KEEP_DAYS * DAY
                    and file.stem not in running
                ):
                    file.unlink()


def _read(path: bytes, offset: int) -> pb.Chunk:
    # Merely opening a FIFO or a device has effects, so look first.
    found = os.stat(path)
    if not stat.S_ISREG(found.st_mode):
        return pb.Chunk(error=f"The output went to {shown(path)}, which is not a plain file.")
    file = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)
    try:
        return pb.Chunk(data=os.pread(file, _CHUNK, offset))
    finally:
        os.close(file)
