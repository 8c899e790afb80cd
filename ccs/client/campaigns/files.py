"""Opens files and URLs, takes checksums, and cuts text into pieces."""

import codecs
import contextlib
import hashlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any, cast

from ccs.model.errors import InvalidInput
from ccs.rpc.v1.campaign_pb2 import File, Split

_URL = re.compile(rb"[a-z][a-z0-9+]*(://|::)")
_LINES_AT_ONCE = 1024
_CHUNK_BYTES = 1024 * 1024


def is_remote(url: bytes) -> bool:
    return bool(_URL.match(url))


def open_url(url: bytes) -> IO[bytes]:
    """Open a file or URL. Every failure is raised as OSError, whatever the protocol's library."""
    if not is_remote(url):
        return open(url, "rb")
    try:
        if url.startswith((b"http://", b"https://")):  # fsspec would need aiohttp.
            from ccs.client.campaigns.http import open_http

            return open_http(os.fsdecode(url))
        filesystem, path = filesystem_of(url)
        return cast(IO[bytes], filesystem.open(path, "rb"))
    except Exception as error:
        raise OSError(0, cause_of(error)) from error


def filesystem_of(url: bytes) -> tuple[Any, str]:
    """Return fsspec's file system for a URL, and the path in it."""
    from fsspec.core import url_to_fs

    filesystem, path = url_to_fs(os.fsdecode(url))
    return filesystem, path


def make_remote_parent(filesystem: Any, path: str) -> None:
    with contextlib.suppress(OSError):  # Some stores have no directories, and some no exist_ok.
        filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)


def move_remote(filesystem: Any, source: str, target: str) -> None:
    if os.path.dirname(source) != os.path.dirname(target):
        make_remote_parent(filesystem, target)
    if any(char in source + target for char in "*?["):  # `mv` would take it for a pattern.
        filesystem.cp_file(source, target)
        filesystem.rm_file(source)
    else:
        filesystem.mv(source, target)


def cause_of(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).rstrip(".")


def describe(url: bytes) -> File:
    """Describe a whole file, with its size and checksum."""
    with open_url(url) as file:
        modified_ns = 0 if is_remote(url) else os.fstat(file.fileno()).st_mtime_ns
        size, sha256 = checksum(iter(lambda: file.read(_CHUNK_BYTES), b""))
    return File(url=url, size=size, sha256=sha256, modified_ns=modified_ns)


def checksum(chunks: Iterable[bytes]) -> tuple[int, bytes]:
    size, digest = 0, hashlib.sha256()
    for chunk in chunks:
        size += len(chunk)
        digest.update(chunk)
    return size, digest.digest()


def pieces(file: IO[bytes], split: Split) -> Iterator[tuple[int, int, bytes]]:
    """Yield the offset, size and checksum of each piece that is not blank."""
    first = file.readline(_CHUNK_BYTES)
    if b"\0" in first or first.startswith((b"\x1f\x8b", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InvalidInput("It is not plain text. Unpack it, or save it as UTF-8.")
    if b"\r" in first.rstrip(b"\r\n"):
        raise InvalidInput("Its lines end in bare carriage returns. Make them line feeds.")
    first += b"" if first.endswith(b"\n") else file.readline()
    offset = len(codecs.BOM_UTF8) if first.startswith(codecs.BOM_UTF8) else 0
    lines = _without_blank_end(itertools.chain([first[offset:]], file))
    for chunks in _records(lines, split.count) if split.fasta else _lines(lines, split.count):
        size, digest, is_blank = 0, hashlib.sha256(), True
        for chunk in chunks:
            size += len(chunk)
            digest.update(_tidied(chunk))
            is_blank = is_blank and not chunk.strip()
        if not is_blank:
            yield offset, size, digest.digest()
        offset += size


def read_piece(file: IO[bytes], piece: File) -> Iterator[bytes]:
    """Yield a piece's bytes, with line ends normalised as they were for its checksum."""
    file.seek(piece.offset)
    left = piece.size
    while chunk := file.read(min(left, _CHUNK_BYTES)):
        if not chunk.endswith(b"\n"):
            chunk += file.readline(left - len(chunk))
        left -= len(chunk)
        yield _tidied(chunk)


def _without_blank_end(lines: Iterable[bytes]) -> Iterator[bytes]:
    blank: list[bytes] = []
    for line in lines:
        if line.isspace():
            blank.append(line)
            continue
        if blank:
            yield from blank
            blank.clear()
        yield line


def _tidied(lines: bytes) -> bytes:
    lines += b"" if lines.endswith(b"\n") else b"\n"
    return re.sub(rb"\r+\n", b"\n", lines) if b"\r" in lines else lines


def _lines(lines: Iterator[bytes], count: int) -> Iterator[Iterable[bytes]]:
    """Each piece comes as chunks of whole lines, since it may be larger than memory."""
    for first in lines:
        if count <= _LINES_AT_ONCE:
            yield (first + b"".join(itertools.islice(lines, count - 1)),)
        else:
            yield _chunks(itertools.chain([first], itertools.islice(lines, count - 1)))


def _records(lines: Iterator[bytes], count: int) -> Iterator[Iterable[bytes]]:
    headers = 0

    def piece_of(line: bytes) -> int:
        nonlocal headers
        headers += line.startswith(b">")
        if not headers and line.strip() and not line.startswith((b";", b"#")):
            raise InvalidInput("It is not FASTA, which begins with a > line. Split it by lines.")
        return max(0, headers - 1) // count

    return (_chunks(piece) for _, piece in itertools.groupby(lines, piece_of))


def _chunks(lines: Iterator[bytes]) -> Iterator[bytes]:
    return iter(lambda: b"".join(itertools.islice(lines, _LINES_AT_ONCE)), b"")
