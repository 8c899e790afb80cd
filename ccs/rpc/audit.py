"""Entries for the audit trail from outside the access manager, which alone writes to it.

The entries wait as files, so that none is lost while the access manager is down.
"""

import json
import logging
import os
import time
from collections.abc import Iterator
from typing import NamedTuple

from ccs.config.home import Home, write_atomically
from ccs.model.errors import CcsError
from ccs.model.time import Instant

log = logging.getLogger(__name__)


class Report(NamedTuple):
    at: Instant
    user: str
    action: str
    details: str


def report(home: Home, user: str, action: str, details: str) -> None:
    """Leave an entry for the audit trail. Name `action` like a call, as other entries do."""
    # A path may hold bytes that are not UTF-8, which no database takes as text.
    entry = Report(int(time.time()), user, action, details.encode(errors="replace").decode())
    path = home.state / "audit" / f"{time.time_ns()}-{os.getpid()}.json"
    try:
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, json.dumps(entry))
    except (OSError, CcsError) as error:
        log.error("The audit trail misses %s: %s", entry, error)


def take_reports(home: Home) -> Iterator[Report]:
    """Yield the entries, oldest first. Each is deleted only when the next is asked for."""
    for path in sorted((home.state / "audit").glob("*.json")):
        yield Report(*json.loads(path.read_text()))
        path.unlink()
