"""The guided form for a campaign of one step: an input, its split, and a command."""

import asyncio
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import IO, Any

from starlette.datastructures import UploadFile
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ccs.model.errors import InvalidInput
from ccs.parsing.command import directory
from ccs.web.pages import client_of, done, fields, number, page, required

MAX_UPLOAD_BYTES = 256 * 1024 * 1024

_ROOM_FOR_FIELDS = 64 * 1024
_COUNTS = {"cpus": "CPUs", "gpus": "GPUs", "retries": "Retries"}


async def _form(request: Request) -> Response:
    return page(
        request,
        "campaign_new.html",
        most_bytes=MAX_UPLOAD_BYTES,
        directory=directory(None).decode(errors="replace"),
    )


async def _create(request: Request) -> Response:
    async with request.form(max_files=1, max_fields=50) as form:
        given = await fields(request)
        step = _step(given)
        name = given.get("name") or step["command"].split()[0].rpartition("/")[2][:64]
        base = Path(os.fsdecode(directory(given.get("chdir"))))
        folder = _new_folder(base, name)
        try:
            source = await _source(given, form.get("upload"), folder)
            description = {
                "name": name,
                "out": [str(folder / "results")],
                "web": str(request.base_url).rstrip("/"),
                "mail": given.get("mail", True),
                "pilots": {"background": "background" in given}
                | {key: given[key] for key in ("partition", "account") if key in given},
                "steps": [step | _split(given, source)],
            }
            campaign = await client_of(request).campaigns.create(description, directory=base)
        except BaseException as error:
            shutil.rmtree(folder, ignore_errors=True)
            if isinstance(error, InvalidInput):
                raise InvalidInput(re.sub(r"steps\[1\](\.|: )", "", str(error))) from None
            raise
    return done(f"Campaign {campaign.id} has begun, in {folder}.", f"/campaigns/{campaign.id}")


def _step(given: dict[str, str]) -> dict[str, Any]:
    command = required(given, "command", "Give the command that each task runs.")
    return {
        "name": "map",
        "command": command.replace("\r\n", "\n"),
        **{key: given[key] for key in ("mem", "time") if key in given},
        **{key: number(given[key], label) for key, label in _COUNTS.items() if key in given},
    }


def _split(given: dict[str, str], source: str) -> dict[str, Any]:
    if (by := given.get("split", "lines")) == "csv":
        return {"csv": source}
    size = number(given.get("size", "1"), "The size of a piece")
    return {"input": source, "records" if by == "records" else "lines": size}


def _new_folder(base: Path, name: str) -> Path:
    """Make a new folder for the campaign, so that no upload or result replaces a file."""
    try:
        return Path(tempfile.mkdtemp(prefix=f"{_plain(name) or 'campaign'}-", dir=base))
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidInput(f"Cannot make a folder in {base}: {cause}.") from None


async def _source(given: dict[str, str], upload: object, folder: Path) -> str:
    if given.get("source") == "path":
        return required(given, "path", "Give the path of the input.")
    if not isinstance(upload, UploadFile) or not upload.filename:
        raise InvalidInput("Choose a file to upload.")
    path = folder / "input" / (_plain(upload.filename) or "upload")
    try:
        await asyncio.to_thread(_save, upload.file, path)
    except OSError as error:
        raise InvalidInput(f"Cannot save the upload in {folder}: {error.strerror}.") from None
    return str(path)


def _save(upload: IO[bytes], path: Path) -> None:
    path.parent.mkdir()
    with path.open("xb") as file:
        shutil.copyfileobj(upload, file)


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]+", "_", name, flags=re.ASCII)[-80:].strip("._-")


ROUTES = [
    Route("/campaigns/new", _form),
    Route(
        "/campaigns", _create, methods=["POST"], max_body_size=MAX_UPLOAD_BYTES + _ROOM_FOR_FIELDS
    ),
]
