"""Cancellations that the store could not take, because its disk is full.

A user must be able to stop the job that fills the disk. Such cancellations are therefore kept in
preallocated space, and the planning manager applies them at each recovery until one commits.
The campaign service keeps those of campaigns in the same way, under a name of its own.
"""

import json
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress

from ccs.config.home import Home, sync
from ccs.model.errors import CcsError
from ccs.model.machine import Island
from ccs.store.lease import epoch_of, load_document, save_document

log = logging.getLogger(__name__)

_FILE_BYTES = 256 * 1024


class DeferredCancels(ABC):
    """An entry that outlives its commit does no harm, since a second cancel changes nothing."""

    def __init__(self, text: str) -> None:
        self.pending: dict[int, str] = {}
        """The user who cancelled each request or array."""
        for line in text.splitlines():
            with suppress(ValueError):  # A power cut tore this line before it was acknowledged.
                id, by = json.loads(line)
                self.pending[id] = by

    def add(self, cancels: Mapping[int, str]) -> bool:
        """Add cancellations, and return whether they are now on disk."""
        pending = self.pending | {id: by for id, by in cancels.items() if id not in self.pending}
        try:
            self._save("".join(f"{json.dumps(entry)}\n" for entry in pending.items()))
        except (CcsError, OSError) as error:
            log.error("A cancellation cannot be kept either: %s", error)
            return False
        self.pending = pending
        return True

    def clear(self) -> None:
        if self.pending:
            self.pending = {}
            self.add({})

    @abstractmethod
    def _save(self, text: str) -> None:
        """Store the text, which is empty or an extension of the previous text."""


class _InFile(DeferredCancels):
    """Keeps the cancellations in a file that is padded with zeros and overwritten in place."""

    def __init__(self, home: Home, name: str) -> None:
        self._home, self._path = home, home.state / name
        text = self._path.read_bytes().partition(b"\0")[0] if self._path.exists() else b""
        super().__init__(text.decode(errors="replace"))
        with suppress(OSError):  # The disk is full already.
            if not self._path.exists() or self._path.stat().st_size < _FILE_BYTES:
                self._write(text)
                sync(home.state)

    def _save(self, text: str) -> None:
        try:
            self._write(text.encode())
        except OSError:  # Btrfs and ZFS need room even to overwrite.
            self._home.make_room()
            self._write(text.encode())

    def _write(self, text: bytes) -> None:
        with open(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            file.write(text.ljust(_FILE_BYTES, b"\0"))
            file.flush()
            os.fsync(file.fileno())


class _InPostgres(DeferredCancels):
    """Keeps the cancellations where a standby sees them. A short row's update needs no space."""

    def __init__(self, url: str, epoch: int, name: str) -> None:
        self._url, self._epoch, self._name = url, epoch, name
        super().__init__((text := load_document(url, name)) or "")
        if text is None:
            self.add({})

    def _save(self, text: str) -> None:
        save_document(self._url, self._epoch, self._name, text)


def deferred_cancels(home: Home, island: Island, name: str = "cancels") -> DeferredCancels:
    if url := island.head.database:
        return _InPostgres(url, epoch_of(home), name)
    return _InFile(home, name)
