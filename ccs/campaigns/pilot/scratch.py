"""A campaign's directory on a node: tasks work in it, and inputs stay in it for later tasks."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import stat
import tempfile
import threading
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import IO

from ccs.campaigns.pilot.errors import Failure, NodeFailure
from ccs.client.campaigns import files
from ccs.rpc.v1.campaign_pb2 import File

_KEPT_SHARE_OF_DISK = 0.1
_MOST_KEPT = 10_000
_DOWNLOAD_PAUSES = (0.5, 2, 0)
_CHUNK_BYTES = 1024 * 1024


class Scratch:
    """A directory that a campaign's pilots on one node share. It lives while any pilot locks it."""

    def __init__(self, parent: bytes, name: bytes) -> None:
        self._base = _private(parent or os.fsencode(tempfile.gettempdir()))
        self._path = os.path.join(self._base, hashlib.sha256(name).hexdigest()[:16].encode())
        with _locked(self._base, fcntl.LOCK_EX):
            os.makedirs(self._path, exist_ok=True)
            self._lock = os.open(self._path, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_SH)
        self._sweep()
        self._kept: deque[tuple[bytes, int]] = deque()
        self._room = int(shutil.disk_usage(self._path).free * _KEPT_SHARE_OF_DISK)
        self._guard = threading.Lock()
        self._downloads: defaultdict[bytes, threading.Lock] = defaultdict(threading.Lock)
        self._fetched: set[bytes] = set()

    def close(self) -> None:
        os.close(self._lock)
        self._sweep()

    def _sweep(self) -> None:
        """Remove all unlocked scratch directories, including those of killed pilots."""
        with _locked(self._base, fcntl.LOCK_EX):
            for name in os.listdir(self._base):
                path = os.path.join(self._base, name)
                with contextlib.suppress(OSError), _locked(path, fcntl.LOCK_EX | fcntl.LOCK_NB):
                    shutil.rmtree(path, ignore_errors=True)

    def new_directory(self) -> bytes:
        return tempfile.mkdtemp(dir=self._path)

    def keep(self, path: bytes, result: File) -> None:
        """Cache a result for a later task on this node. The oldest results are evicted first."""
        copy = self._copy_of(result.url)
        with self._guard, contextlib.suppress(OSError):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(copy)
            os.link(path, copy)
            self._kept.append((copy, result.size))
            self._room -= result.size
            while self._kept and (self._room < 0 or len(self._kept) > _MOST_KEPT):
                oldest, size = self._kept.popleft()
                self._room += size
                os.unlink(oldest)

    def stage_in(
        self, input: File, to: bytes, root: bytes, *, may_be_kept: bool
    ) -> tuple[bytes, bool]:
        """Return the input's path, and whether it was cached on this node. `to` is an unused path.

        `root` is a directory above the input. If it is missing, the node is at fault, not the task.
        """
        if may_be_kept:
            with contextlib.suppress(OSError):
                if _take(self._copy_of(input.url), input, to):
                    return to, True
        try:
            if files.is_remote(input.url) and input.HasField("offset"):
                is_right = _take(self._download(input.url, self._copy_of(input.url)), input, to)
            elif files.is_remote(input.url):
                is_right = _has(self._download(input.url, to), input)
            elif input.HasField("offset"):
                is_right = _take(input.url, input, to)
            else:
                to, is_right = input.url, _is_unchanged(input)
        except OSError as error:
            name = os.fsdecode(input.url)
            if not files.is_remote(input.url) and not os.path.isdir(root):
                raise NodeFailure(f"The directory of {name} is not there.") from None
            raise Failure("input", f"{name}: {files.cause_of(error)}.") from None
        if not is_right:
            with contextlib.suppress(OSError):
                os.unlink(self._copy_of(input.url))  # The next try downloads it anew.
            raise Failure("input changed", f"{os.fsdecode(input.url)} is no longer what it was.")
        return to, False

    def fetch(self, url: bytes, sha256: str, to: bytes | None = None) -> bytes:
        """Download an executable and check its checksum. Without `to`, all tasks share one copy."""
        path = to or self._copy_of(url + sha256.encode()) + b"-" + base_name(url)
        if path not in self._fetched:
            found = files.describe(self._download(url, path)).sha256.hex()
            if found != sha256.lower():
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(path)
                raise Failure("checksum", f"{os.fsdecode(url)} has {found}, not {sha256}.")
            self._fetched.update([] if to else [path])
        return path

    def _copy_of(self, url: bytes) -> bytes:
        return b"%s/%s" % (self._path, hashlib.sha256(url).hexdigest()[:32].encode())

    def _download(self, url: bytes, to: bytes) -> bytes:
        with self._guard:
            lock = self._downloads[to]
        with lock:
            for pause in () if os.path.exists(to) else _DOWNLOAD_PAUSES:
                try:
                    _download(url, to)
                    break
                except OSError:
                    if not pause:
                        raise
                    time.sleep(pause)
        return to


def _is_unchanged(file: File) -> bool:
    found = os.stat(file.url)
    if found.st_size != file.size or found.st_mtime_ns == file.modified_ns:
        return found.st_size == file.size
    return _has(file.url, file)


def base_name(url: bytes) -> bytes:
    """Return the file name in a URL. Copies keep it, since programs often depend on it."""
    name = os.path.basename(url.partition(b"?")[0] if files.is_remote(url) else url)
    return name[-150:] or b"file"


def _has(url: bytes, file: File) -> bool:
    return files.describe(url).sha256 == file.sha256


def _take(path: bytes, input: File, to: bytes) -> bool:
    """Make `to` from the whole file at `path`. Return False if the checksum does not match."""
    if input.HasField("offset"):
        with open(path, "rb") as source, open(to, "wb") as copy:
            _, sha256 = files.checksum(_written(files.read_piece(source, input), copy))
    else:
        os.link(path, to)
        sha256 = files.describe(to).sha256
    if sha256 != input.sha256:
        os.unlink(to)
    return sha256 == input.sha256


def _written(chunks: Iterable[bytes], file: IO[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        file.write(chunk)
        yield chunk


def _download(url: bytes, to: bytes) -> None:
    draft = b"%s.%d" % (to, os.getpid())
    try:
        with files.open_url(url) as source, open(draft, "wb") as copy:
            shutil.copyfileobj(source, copy, _CHUNK_BYTES)
    except OSError:
        raise
    except Exception as error:  # Each protocol's library has errors of its own.
        raise OSError(0, files.cause_of(error)) from error
    os.chmod(draft, 0o700)
    os.rename(draft, to)


def _private(parent: bytes) -> bytes:
    path = os.path.join(
        os.path.abspath(os.path.expandvars(parent)), b"ccs-scratch-%d" % os.geteuid()
    )
    os.makedirs(path, 0o700, exist_ok=True)
    found = os.lstat(path)
    if stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077:
        return path
    return tempfile.mkdtemp(prefix=b"ccs-scratch-", dir=os.path.dirname(path))


@contextlib.contextmanager
def _locked(directory: bytes, how: int) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)
