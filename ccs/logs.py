"""A daemon's log: a JSON object on each line, in a file that rotates while the daemon runs."""

import json
import logging
import os
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime
from logging.handlers import RotatingFileHandler
from pathlib import Path

_MAX_BYTES = 10 * 1024 * 1024
_OLD_FILES = 4
_TAIL_BYTES = 64 * 1024
_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def log_to(path: Path) -> None:
    """What a call gives as `extra` becomes further keys. A terminal or journal gets plain text."""
    file = _LogFile(path)
    file.setFormatter(_Json(path.stem))
    handlers: list[logging.Handler] = [file]
    if sys.stderr.fileno() not in file.followers:
        handlers.append(logging.StreamHandler())
    plain = "%(asctime)s %(levelname)s %(message)s"
    logging.basicConfig(level=logging.INFO, format=plain, handlers=handlers, force=True)
    logging.captureWarnings(True)
    sys.excepthook = lambda _, error, __: _log_fault(error)
    threading.excepthook = lambda arguments: _log_fault(arguments.exc_value)


def last_words(path: Path, status: int) -> str:
    """Why the daemon with that log ended with that exit status."""
    lines = []
    with suppress(OSError), path.open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
        lines = log.read().decode(errors="replace").strip().split("\n")
    for line in filter(None, reversed(lines)):
        try:
            entry = json.loads(line)
            if entry["level"] in ("error", "critical"):
                return str(entry["message"])
        except (ValueError, TypeError, KeyError):
            # One that gave up on purpose said why, perhaps before it had this log.
            if " ERROR " in line or status != os.EX_CONFIG:
                return line.split(" ERROR ", 1)[-1]
        if status != os.EX_CONFIG:
            break
    return f"It ended with status {status}."


def _log_fault(error: BaseException | None) -> None:
    cause = error
    while isinstance(cause, BaseExceptionGroup):
        cause = cause.exceptions[0]
    logging.critical("%s: %s", type(cause).__name__, cause, exc_info=error)


class _Json(logging.Formatter):
    def __init__(self, daemon: str) -> None:
        super().__init__()
        self._daemon = daemon

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "daemon": self._daemon,
            "pid": record.process,
            "message": record.getMessage(),
        }
        entry |= {key: value for key, value in vars(record).items() if key not in _BUILT_IN}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        return json.dumps(entry, default=str)  # In ASCII, so no text can steer a terminal.


class _LogFile(RotatingFileHandler):
    def __init__(self, path: Path) -> None:
        super().__init__(path, maxBytes=_MAX_BYTES, backupCount=_OLD_FILES, encoding="ascii")
        self.followers = [fd for fd in (1, 2) if os.path.samestat(os.fstat(fd), path.stat())]
        """Standard output and error, if they lead here. Libraries in C write to them."""

    def doRollover(self) -> None:
        super().doRollover()
        assert self.stream is not None
        for fd in self.followers:
            os.dup2(self.stream.fileno(), fd)
