"""Writes an attached job's stdin, each byte once and no faster than the job reads."""

import asyncio
import os

from ccs.agent.spool import AttemptDirectory, open_if_read
from ccs.rpc.internal import work_pb2 as pb


async def feed(directory: AttemptDirectory, request: pb.Write, patience: float) -> pb.Written:
    if request.HasField("resize"):
        directory.tell(f"resize {request.resize.rows} {request.resize.columns}")
    fifo = open_if_read(directory.stdin)
    if fifo is None:
        return pb.Written(offset=_taken(directory), closed=True)
    end = request.offset + len(request.data)
    closed = False
    try:
        async with asyncio.timeout(patience):
            # The count is read anew after each wait: a repeat of this call may have moved it.
            while request.offset <= (taken := _taken(directory)) < end:
                try:
                    taken += os.write(fifo, request.data[taken - request.offset :])
                    _record(directory, taken)
                except BlockingIOError:
                    await _writable(fifo)
        if request.close and taken >= end:
            directory.tell("eof")
            closed = True
    except TimeoutError:
        pass
    except OSError:  # The job closed its stdin, or has ended.
        closed = True
    finally:
        os.close(fifo)
    return pb.Written(offset=_taken(directory), closed=closed)


def _taken(directory: AttemptDirectory) -> int:
    try:
        return int.from_bytes(directory.taken.read())
    except FileNotFoundError:
        return 0


def _record(directory: AttemptDirectory, taken: int) -> None:
    """Save the count on disk, so that input resumes at the right byte after an agent restart."""
    directory.taken.write(taken.to_bytes(8), 0o600, in_place=True)


async def _writable(fifo: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_writer(fifo, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_writer(fifo)
