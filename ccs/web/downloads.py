"""A campaign's results as a ZIP file, which is made while it is sent.

No path comes from the browser. The archive holds what the campaign's tasks have reported, but only
plain files inside the campaign's stores, since a pilot may report anything.
"""

import io
import os
import stat
import time
import zipfile
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import IO

from starlette.concurrency import iterate_in_threadpool
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from ccs.client.campaigns import files
from ccs.client.campaigns.results import Campaign, CampaignState, File, Task, TaskState
from ccs.display.campaigns import standing
from ccs.model.errors import Denied, Refused
from ccs.web.pages import client_of, identity_of

_CHUNK_BYTES = 1024 * 1024
_FILES_AT_ONCE = 500
_MOST_NOTES = 100_000


async def _download(request: Request) -> Response:
    campaigns = client_of(request).campaigns
    campaign = await campaigns.get(request.path_params["id"])
    if campaign.user != identity_of(request).user:  # Refuse before the download begins.
        raise Denied(f"Only {campaign.user} can download the results of campaign {campaign.id}.")
    if not campaign.tasks.done:
        raise Refused(f"Campaign {campaign.id} has no results yet.")

    async def pieces() -> AsyncIterator[bytes]:
        archive = Archive(campaign.stores)
        outputs: list[File] = []
        async for task in campaigns.tasks(campaign):
            if task.state is not TaskState.DONE:
                archive.lacks(_why_missing(task))
            outputs += task.outputs
            if len(outputs) >= _FILES_AT_ONCE:
                async for piece in iterate_in_threadpool(archive.add(outputs)):
                    yield piece
                outputs = []
        async for piece in iterate_in_threadpool(archive.add(outputs)):
            yield piece
        yield archive.finish("" if is_whole else _heading(campaign))

    is_whole = campaign.state is CampaignState.DONE
    name = f"campaign-{campaign.id}{'' if is_whole else '-incomplete'}.zip"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(pieces(), headers=headers, media_type="application/zip")


def _why_missing(task: Task) -> str:
    why = f"failed ({task.tries[-1].kind})" if task.state is TaskState.FAILED else "is not done"
    return f"Task {task.number}, {task.name!r} of step {task.step}, {why}."


def _heading(campaign: Campaign) -> str:
    later = "All that follows from the tasks below, in later steps, is missing too.\n"
    return f"{standing(campaign)}\n{later * (len(campaign.steps) > 1)}\n"


class _Pipe(io.RawIOBase):
    """A stream that cannot seek, so that zipfile never rewrites what has been sent."""

    def __init__(self) -> None:
        self.unsent = bytearray()

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self.unsent += data
        return len(data)

    def take(self) -> bytes:
        data, self.unsent = bytes(self.unsent), bytearray()
        return data


class Archive:
    def __init__(self, stores: Sequence[str]) -> None:
        self._stores = [store.rstrip("/") + "/" for store in stores]
        self._pipe = _Pipe()
        self._zip = zipfile.ZipFile(self._pipe, "w")
        self._notes: list[str] = []
        self._left_out = 0

    def lacks(self, note: str) -> None:
        self._left_out += 1
        if self._left_out <= _MOST_NOTES:
            self._notes.append(f"{note}\n")

    def add(self, outputs: Sequence[File]) -> Iterator[bytes]:
        for output in outputs:
            try:
                name, file = self._open(output.url)
                _check_unchanged(file, output)
            except (OSError, ValueError) as error:
                self.lacks(f"{output.url}: {files.cause_of(error)}")
                continue
            entry = zipfile.ZipInfo(name.encode(errors="replace").decode(), time.localtime()[:6])
            entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
            with file, self._zip.open(entry, "w", force_zip64=True) as member:
                while chunk := file.read(_CHUNK_BYTES):
                    member.write(chunk)
                    if len(self._pipe.unsent) >= _CHUNK_BYTES:
                        yield self._pipe.take()
        yield self._pipe.take()

    def finish(self, heading: str = "") -> bytes:
        if heading or self._notes:
            text = f"{heading}Left out: {self._left_out}\n" + "".join(self._notes)
            if more := self._left_out - len(self._notes):
                text += f"And {more:,} more.\n"
            self._zip.writestr("LEFT-OUT.txt", text.encode(errors="replace"))
        self._zip.close()
        return self._pipe.take()

    def _open(self, url: str) -> tuple[str, IO[bytes]]:
        store = next((store for store in self._stores if url.startswith(store)), None)
        name = url.removeprefix(store or "")
        if store is None or {"", ".", ".."} & set(name.replace("\\", "/").split("/")):
            raise ValueError("It is not in the campaign's store")
        if files.is_remote(os.fsencode(store)):
            raise ValueError("Its store is not a directory")
        return name, _open_below(store, name)


def _check_unchanged(file: IO[bytes], output: File) -> None:
    """Close the file and raise ValueError if it is not what its task wrote."""
    _, sha256 = files.checksum(iter(lambda: file.read(_CHUNK_BYTES), b""))
    if sha256.hex() != output.sha256:
        file.close()
        raise ValueError("It has been changed since its task wrote it")
    file.seek(0)


def _open_below(directory: str, name: str) -> IO[bytes]:
    """Open a file one path component at a time, following no link and not blocking on a pipe."""
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for part in name.split("/"):
            below = os.open(part, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=descriptor)
            os.close(descriptor)
            descriptor = below
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            raise ValueError("It is not a plain file")
    except BaseException:
        os.close(descriptor)
        raise
    return open(descriptor, "rb")


ROUTES = [Route("/campaigns/{id:int}/results.zip", _download)]
