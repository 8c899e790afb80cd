"""A campaign's results as a ZIP file, which is made while it is sent.

No path comes from the browser. It holds what the campaign's tasks have reported, and of that only
plain files that lie in one of its stores, since a pilot may report anything.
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
from ccs.client.campaigns.results import TaskState
from ccs.model.errors import Denied, Refused
from ccs.web.pages import client_of, identity_of

_CHUNK_BYTES = 1024 * 1024
_FILES_AT_ONCE = 500
_MOST_NOTES = 1_000


async def _download(request: Request) -> Response:
    campaigns = client_of(request).campaigns
    campaign = await campaigns.get(request.path_params["id"])
    if campaign.user != identity_of(request).user:  # The island would say so only in mid-answer.
        raise Denied(f"Only {campaign.user} can download the results of campaign {campaign.id}.")
    if not campaign.tasks.done:
        raise Refused(f"Campaign {campaign.id} has no results yet.")

    async def pieces() -> AsyncIterator[bytes]:
        archive, urls = Archive(campaign.stores), []
        async for task in campaigns.tasks(campaign, state=TaskState.DONE):
            urls += [output.url for output in task.outputs]
            if len(urls) >= _FILES_AT_ONCE:
                async for piece in iterate_in_threadpool(archive.add(urls)):
                    yield piece
                urls = []
        async for piece in iterate_in_threadpool(archive.add(urls)):
            yield piece
        yield archive.finish()

    headers = {"Content-Disposition": f'attachment; filename="campaign-{campaign.id}.zip"'}
    return StreamingResponse(pieces(), headers=headers, media_type="application/zip")


class _Pipe(io.RawIOBase):
    """It cannot seek, so zipfile never goes back to what has been sent."""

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

    def add(self, urls: Sequence[str]) -> Iterator[bytes]:
        for url in urls:
            try:
                name, file = self._open(url)
            except (OSError, ValueError) as error:
                self._notes.append(f"{url}: {files.cause_of(error)}\n")
                continue
            entry = zipfile.ZipInfo(name.encode(errors="replace").decode(), time.localtime()[:6])
            entry.compress_type, entry.external_attr = zipfile.ZIP_DEFLATED, 0o644 << 16
            with file, self._zip.open(entry, "w", force_zip64=True) as member:
                while chunk := file.read(_CHUNK_BYTES):
                    member.write(chunk)
                    if len(self._pipe.unsent) >= _CHUNK_BYTES:
                        yield self._pipe.take()
        yield self._pipe.take()

    def finish(self) -> bytes:
        if self._notes:
            text = f"Left out: {len(self._notes)}\n" + "".join(self._notes[:_MOST_NOTES])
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


def _open_below(directory: str, name: str) -> IO[bytes]:
    """Step by step, following no link, and not waiting for a pipe."""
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
