"""Stages results out, so that each appears whole and a late try never replaces a newer one's.

Asking the service and then renaming would not do: the pilot may be stopped in between. So a try
first writes a draft, then asks, and then renames; and a later try removes earlier drafts before it
begins. A draft that was approved either has been renamed by then, or can never be.
"""

import contextlib
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ccs.campaigns.pilot.faults import Failure, Interrupted
from ccs.client.campaigns import files

_SHUN_SECONDS = 60
_EARLIER_DRAFTS = 20


@dataclass(frozen=True, slots=True)
class Claim:
    campaign: int
    serial: int
    is_held: Callable[[], bool]

    def draft(self, path: bytes, serial: int | None = None) -> bytes:
        directory, slash, name = path.rpartition(b"/")
        number = self.serial if serial is None else serial
        short = hashlib.sha256(name).hexdigest()[:16].encode()  # The name may be as long as any.
        return b"%s%s.ccs-%d-%d-%s" % (directory, slash, self.campaign, number, short)

    def earlier_drafts(self, path: bytes) -> list[bytes]:
        serials = range(max(1, self.serial - _EARLIER_DRAFTS), self.serial)
        return [self.draft(path, serial) for serial in serials]


class Stores:
    def __init__(self, urls: Sequence[bytes]) -> None:
        self._shunned_until = dict.fromkeys(urls, 0.0)

    def stage_out(self, results: dict[bytes, bytes], claim: Claim) -> bytes:
        """`results` are paths in scratch by their paths in a store. Returns the store."""
        troubles, now = [], time.monotonic()
        for store in sorted(self._shunned_until, key=lambda it: self._shunned_until[it] > now):
            put = _upload if files.is_remote(store) else _publish
            try:
                for name, source in results.items():
                    put(source, b"%s/%s" % (store, name), claim)
                return store
            except Interrupted:
                raise
            except Exception as error:  # Each protocol's library has errors of its own.
                self._shunned_until[store] = now + _SHUN_SECONDS
                troubles.append(f"{os.fsdecode(store)}: {files.cause_of(error)}.")
        raise Failure("stage-out", " ".join(troubles))


def _publish(source: bytes, path: bytes, claim: Claim) -> None:
    for earlier in claim.earlier_drafts(path):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(earlier)
    if _link(source, path):
        return
    draft = claim.draft(path)
    try:
        shutil.copy(source, draft)
        if not _link(draft, path):
            if not claim.is_held():
                raise Interrupted
            os.rename(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def _link(source: bytes, path: bytes) -> bool:
    """A link replaces nothing, and so needs nobody's leave."""
    try:
        try:
            os.link(source, path)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.link(source, path)
    except OSError:  # It exists, or lies on another file system, or that knows no links.
        return False
    return True


def _upload(source: bytes, url: bytes, claim: Claim) -> None:
    from fsspec.core import url_to_fs

    filesystem, path = url_to_fs(os.fsdecode(url))
    draft = os.fsdecode(claim.draft(os.fsencode(path)))
    with contextlib.suppress(OSError):  # Some stores have no directories, and some no exist_ok.
        filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
    for earlier in map(os.fsdecode, claim.earlier_drafts(os.fsencode(path))):
        if filesystem.exists(earlier):
            filesystem.rm_file(earlier)
    filesystem.put_file(os.fsdecode(source), draft)
    if not claim.is_held():
        filesystem.rm_file(draft)
        raise Interrupted
    if any(char in path for char in "*?["):  # `mv` would take it for a pattern.
        filesystem.cp_file(draft, path)
        filesystem.rm_file(draft)
    else:
        filesystem.mv(draft, path)
