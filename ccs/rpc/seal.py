"""Seals what passes between a user's client and that user's own agent, through a shared island.

The island's owner relays it, and can neither read nor change it. Each seal is made for a purpose,
such as one job's input at one offset, and opens for no other.
"""

import contextlib
import hashlib
import os
import re
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Final

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ccs.config.home import make_private, sync
from ccs.model.errors import CcsError
from ccs.model.time import DAY
from ccs.rpc.internal.colleague_pb2 import Consent
from ccs.rpc.v1.request_pb2 import Command, SealedCommand

LIFETIME: Final = 400 * DAY
"""A sealed command can start for so long. Its record of runs must be kept for as long."""
_NONCE, _TAG, _KEY = 12, 16, 32
_JOB_BYTES = 8


class BrokenSeal(CcsError):
    def __init__(self) -> None:
        super().__init__("This was not sealed with your key, or it has been changed since.")


class Seal:
    """`directory` has the user's key, and a file for each command that has begun to run."""

    def __init__(self, directory: Path) -> None:
        self._runs = make_private(make_private(directory) / "runs")
        key = _key_in(directory)
        self._cipher = AESGCM(key)
        self.key_id = hashlib.sha256(key).hexdigest()[:16]

    def close(self, data: bytes, *purpose: object) -> tuple[bytes, bytes]:
        """Return the encrypted data, which is as long as `data`, and the seal that opens it."""
        nonce = os.urandom(_NONCE)
        closed = self._cipher.encrypt(nonce, data, repr(purpose).encode())
        return closed[:-_TAG], closed[-_TAG:] + nonce

    def open(self, data: bytes, seal: bytes, *purpose: object) -> bytes:
        try:
            return self._cipher.decrypt(seal[_TAG:], data + seal[:_TAG], repr(purpose).encode())
        except (InvalidTag, ValueError):
            raise BrokenSeal from None

    def close_whole(self, data: bytes, *purpose: object) -> bytes:
        return b"".join(self.close(data, *purpose))

    def open_whole(self, closed: bytes, *purpose: object) -> bytes:
        return self.open(closed[: -_TAG - _NONCE], closed[-_TAG - _NONCE :], *purpose)

    def close_command(self, consent: Consent) -> Command:
        """Return a command that tells the island only whether a client attaches to it."""
        ticket, consent.sealed_at = os.urandom(16).hex(), int(time.time())
        data = self.close_whole(consent.SerializeToString(), "command", ticket)
        sealed = SealedCommand(key_id=self.key_id, ticket=ticket, data=data)
        attached = consent.command.attached
        return Command(arguments=[b"(sealed)"], directory=b"/", attached=attached, sealed=sealed)

    def open_command(self, outer: Command) -> Consent:
        consent = Consent.FromString(
            self.open_whole(outer.sealed.data, "command", outer.sealed.ticket)
        )
        for name in (
            "nonce",
            "earlier_label",
        ):  # The island sets these, and they go into file names.
            if re.fullmatch(r"[0-9a-f-]{1,40}", label := getattr(outer, name)):
                setattr(consent.command, name, label)
        return consent

    # A ticket's file has the id of its job or array, and then a byte for each index that is done.

    def bind(self, ticket: str, id: int) -> bool:
        """Give the ticket of an opened command to this job or array, unless another has it."""
        if (bound := self.bound_to(ticket)) is None:
            self._write(ticket, id.to_bytes(_JOB_BYTES), 0)
        return bound in (None, id)

    def bound_to(self, ticket: str) -> int | None:
        return int.from_bytes(self._read(ticket, _JOB_BYTES, 0)) or None

    def mark_done(self, ticket: str, place: int) -> None:
        self._write(ticket, b"\1", _JOB_BYTES + place)

    def is_done(self, ticket: str, place: int) -> bool:
        return self._read(ticket, 1, _JOB_BYTES + place) == b"\1"

    def note_step(self, ticket: str, node: str, key: str) -> None:
        with (self._runs / f"{ticket}.{node}").open("a") as steps:
            steps.write(f"{key}\n")

    def has_step(self, ticket: str, node: str, key: str) -> bool:
        file = self._runs / f"{ticket}.{node}"
        return file.exists() and key in file.read_text().split()

    def prune(self) -> None:
        for file in self._runs.iterdir():
            with contextlib.suppress(OSError):
                if file.stat().st_mtime < time.time() - LIFETIME - DAY:
                    file.unlink()

    def _read(self, ticket: str, size: int, offset: int) -> bytes:
        with contextlib.suppress(FileNotFoundError), (self._runs / ticket).open("rb") as file:
            return os.pread(file.fileno(), size, offset)
        return b""

    def _write(self, ticket: str, data: bytes, offset: int) -> None:
        with open(os.open(self._runs / ticket, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            os.pwrite(file.fileno(), data, offset)


def as_runs(indices: Iterable[int]) -> list[int]:
    """Fold an array's indices for `Consent`, which goes with each element's order."""
    runs: list[int] = []
    for index in sorted(indices):
        if runs and runs[-3] == runs[-2]:
            runs[-2:] = index, index - runs[-3]
        elif runs and index == runs[-2] + runs[-1]:
            runs[-2] = index
        else:
            runs += index, index, 1
    return runs


def place_among(runs: Sequence[int], index: int) -> int | None:
    before = 0
    for at in range(0, len(runs), 3):
        if index in (run := range(runs[at], runs[at + 1] + 1, runs[at + 2])):
            return before + run.index(index)
        before += len(run)
    return None


def _key_in(directory: Path) -> bytes:
    """The key is linked into place, so that two first calls at once end up with the same."""
    file, draft = directory / "key", directory / f"key.{os.urandom(4).hex()}"
    try:
        if not file.exists():
            draft.touch(0o600)
            draft.write_bytes(os.urandom(_KEY))
            sync(draft)
            with contextlib.suppress(FileExistsError):
                os.link(draft, file)
            draft.unlink()
        key = file.read_bytes()
    except OSError as error:
        raise CcsError(f"Your key {file} cannot be made or read: {error.strerror}.") from error
    if len(key) != _KEY:
        raise CcsError(f"{file} is damaged. Delete it, and submit your waiting jobs anew.")
    return key
