"""Stages results out, so that each appears whole and a late try never replaces a newer one's.

Asking the service and then renaming is not enough, since the pilot may be paused in between. So a
try writes a draft, checks its lease, and then renames; and a later try first removes earlier
drafts. By then an approved draft has either been renamed, or can never be.
"""

import contextlib
import filecmp
import hashlib
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ccs.campaigns.pilot.errors import Failure, Interrupted
from ccs.client.campaigns import files

_AVOID_SECONDS = 60
_EARLIER_DRAFTS = 20
_REPLACED = b"-replaced"
_HIDING = b"\0"
"""A suffix that gives the drafts of `_hide` names that no real file's drafts can have."""


@dataclass(frozen=True, slots=True)
class Claim:
    campaign: int
    serial: int
    is_held: Callable[[], bool]

    def draft(self, path: bytes, serial: int | None = None) -> bytes:
        directory, slash, name = path.rpartition(b"/")
        number = self.serial if serial is None else serial
        short = hashlib.sha256(name).hexdigest()[:16].encode()  # The name may be very long.
        return b"%s%s.ccs-%d-%d-%s" % (directory, slash, self.campaign, number, short)

    def earlier_drafts(self, path: bytes) -> list[bytes]:
        serials = range(max(1, self.serial - _EARLIER_DRAFTS), self.serial)
        return [self.draft(path, serial) for serial in serials]


class Stores:
    def __init__(self, urls: Sequence[bytes]) -> None:
        self._avoided_until = dict.fromkeys(urls, 0.0)

    def stage_out(
        self, results: dict[bytes, bytes], claim: Claim, outdated: Sequence[bytes] = ()
    ) -> bytes:
        """Copy `results`, which maps store paths to scratch paths, and return the store used.

        What an earlier try has left at the `outdated` paths is first moved to a hidden name.
        """
        troubles, now = [], time.monotonic()
        for store in sorted(self._avoided_until, key=lambda it: self._avoided_until[it] > now):
            put, hide = (_upload, _hide_remote) if files.is_remote(store) else (_publish, _hide)
            try:
                for name in outdated:
                    hide(b"%s/%s" % (store, name), claim)
                for name, source in results.items():
                    put(source, b"%s/%s" % (store, name), claim)
                return store
            except Interrupted:
                raise
            except Exception as error:  # Each protocol's library has errors of its own.
                self._avoided_until[store] = now + _AVOID_SECONDS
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
            _keep(path, source, draft + _REPLACED)
            os.rename(draft, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(draft)


def _keep(path: bytes, successor: bytes, copy: bytes) -> None:
    """Keep a copy of a file about to be replaced. It may be another island's campaign's result."""
    if os.path.isfile(path) and not (filecmp.cmp(path, successor, False) or _link(path, copy)):
        shutil.copy(path, copy)


def _link(source: bytes, path: bytes) -> bool:
    """Try to publish by a hard link, which replaces nothing and so needs no lease check."""
    try:
        try:
            os.link(source, path)
        except FileNotFoundError:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.link(source, path)
    except OSError:  # The path exists, or no hard link is possible there.
        return False
    return True


def _upload(source: bytes, url: bytes, claim: Claim) -> None:
    filesystem, path = files.filesystem_of(url)
    draft = os.fsdecode(claim.draft(os.fsencode(path)))
    files.make_remote_parent(filesystem, path)
    for earlier in map(os.fsdecode, claim.earlier_drafts(os.fsencode(path))):
        if filesystem.exists(earlier):
            filesystem.rm_file(earlier)
    filesystem.put_file(os.fsdecode(source), draft)
    if not claim.is_held():
        filesystem.rm_file(draft)
        raise Interrupted
    if filesystem.exists(path):
        with contextlib.suppress(NotImplementedError):  # Not every protocol can copy.
            filesystem.cp_file(path, draft + os.fsdecode(_REPLACED))
    files.move_remote(filesystem, draft, path)


def _hide(path: bytes, claim: Claim) -> None:
    """Move `path` into a draft directory. That fails once a later try has renamed the draft."""
    key = path + _HIDING
    for earlier in claim.earlier_drafts(key):
        with contextlib.suppress(FileNotFoundError):
            os.rename(earlier, earlier + _REPLACED)
    if os.path.lexists(path):
        os.mkdir(draft := claim.draft(key))
        if not claim.is_held():
            os.rmdir(draft)
            raise Interrupted
        os.rename(path, os.path.join(draft, os.path.basename(path)))


def _hide_remote(url: bytes, claim: Claim) -> None:
    filesystem, path = files.filesystem_of(url)
    if names := filesystem.find(path):
        if not claim.is_held():
            raise Interrupted
        hidden = os.fsdecode(claim.draft(os.fsencode(path) + _HIDING) + _REPLACED)
        for name in names:
            files.move_remote(filesystem, name, hidden + name.removeprefix(path))
