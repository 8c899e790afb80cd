"""The directory or URL for a campaign's results. Earlier results are moved beside it."""

import itertools
import os
import re
import stat
from collections.abc import Collection, Iterator

from ccs.client.campaigns import files
from ccs.model.errors import Refused
from ccs.rpc.v1 import campaign_pb2 as pb

_USUAL_SUFFIX = b".out"
_NUMBERED = re.compile(rb"(^|[/.])\d{7}/")
"""Matches the {outdir} of a task that is named by a number."""


class OutputDirectory:
    """An output directory. An *entry* is the name of a file or directory right below it."""

    def __init__(self, url: bytes, *, may_be_elsewhere: bool) -> None:
        self.url, self.name = url, os.fsdecode(url)
        self._real = _real(url)
        self._directories: dict[bytes, bool] = {}
        self.unseen = ""
        """Why this host cannot list the directory. The nodes may still reach it."""
        try:
            self._directories = dict(_entries(url))
        except FileNotFoundError:
            if may_be_elsewhere and not os.path.isdir(os.path.dirname(url)):
                self.unseen = "It is not on this host"
        except OSError as error:
            self.unseen = files.cause_of(error)

    @property
    def entries(self) -> set[bytes]:
        return set(self._directories)

    def is_at(self, url: bytes) -> bool:
        return _real(url) == self._real

    def entry_of(self, url: bytes) -> bytes | None:
        """Return the entry that is this file or holds it."""
        if not self._directories or not (real := _real(url)).startswith(self._real + b"/"):
            return None
        return real[len(self._real) + 1 :].partition(b"/")[0]

    def refuse_foreign(self, known: Collection[bytes], definition: pb.Definition) -> None:
        """Refuse unknown entries that look like results, since new results would mix with them."""
        suffixes = (_USUAL_SUFFIX, *(step.suffix.encode() for step in definition.steps))
        # Results in an {outdir} may have any name, so nothing tells them from other files.
        has_outdir = any(b"{outdir}" in word for step in definition.steps for word in step.command)

        def may_be_results(directory: bytes) -> bool:
            paths = _files_below(self.url, directory)
            return has_outdir or any(it.endswith(suffixes) or _NUMBERED.search(it) for it in paths)

        for entry in sorted(self.entries.difference(known)):
            is_visible = self._directories[entry] and not entry.startswith(b".")
            if entry.endswith(suffixes) or (is_visible and may_be_results(entry)):
                raise Refused(
                    f"{self.name} holds {os.fsdecode(entry)!r}, which is no result of your "
                    "campaigns on this island, and new results would mix with it. "
                    "Name another --out, or move it away."
                )

    def set_aside(self, entries: Collection[bytes], campaign: int) -> bytes:
        """Move `entries` aside and return their new place, which is made only if there are any."""
        first = b"%s.%d" % (self._real, campaign)
        names = itertools.chain([first], (b"%s-%d" % (first, n) for n in itertools.count(2)))
        try:
            aside = next(name for name in names if not (entries and _exists(name)))
            if entries:
                (_move_remote if files.is_remote(aside) else _move)(self._real, aside, entries)
        except Exception as error:  # Each protocol's library has errors of its own.
            raise Refused(
                f"The results of campaign {campaign} cannot be moved from {self.name} to "
                f"{os.fsdecode(first)}: {files.cause_of(error)}. Name another --out."
            ) from None
        return aside


def _real(url: bytes) -> bytes:
    return url if files.is_remote(url) else os.path.realpath(url)


def _entries(url: bytes) -> Iterator[tuple[bytes, bool]]:
    """Yield each entry's name, and whether it is a directory."""
    if not files.is_remote(url):
        with os.scandir(url) as entries:
            yield from ((entry.name, entry.is_dir()) for entry in entries)
        return
    for name in _remote_files(url):
        entry, slash, _ = os.fsencode(name).partition(b"/")
        yield entry, bool(slash)


def _files_below(url: bytes, entry: bytes) -> Iterator[bytes]:
    """Yield the paths of the files below an entry. Each path begins with the entry."""
    top = os.path.join(url, entry)
    if files.is_remote(url):
        yield from (os.path.join(entry, os.fsencode(name)) for name in _remote_files(top))
        return
    for directory, _, names in os.walk(top):
        yield from (os.path.join(os.path.relpath(directory, url), name) for name in names)


def _remote_files(url: bytes) -> list[str]:
    try:
        filesystem, path = files.filesystem_of(url)
        below = f"{path}/"
        return [name[len(below) :] for name in filesystem.find(path) if name.startswith(below)]
    except Exception as error:
        raise OSError(0, files.cause_of(error)) from error


def _exists(url: bytes) -> bool:
    return bool(_remote_files(url)) if files.is_remote(url) else os.path.lexists(url)


def _move(source: bytes, target: bytes, entries: Collection[bytes]) -> None:
    os.mkdir(target, stat.S_IMODE(os.stat(source).st_mode))  # Keep the results as private.
    for entry in entries:
        os.rename(os.path.join(source, entry), os.path.join(target, entry))


def _move_remote(source: bytes, target: bytes, entries: Collection[bytes]) -> None:
    (filesystem, old), (_, new) = files.filesystem_of(source), files.filesystem_of(target)
    for name in _remote_files(source):
        if os.fsencode(name).partition(b"/")[0] in entries:
            files.move_remote(filesystem, f"{old}/{name}", f"{new}/{name}")
