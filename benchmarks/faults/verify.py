"""Compares what users were told with the marks that their jobs left, and with the records."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from ccs import Record, State


class Told(StrEnum):
    ACKNOWLEDGED = "acknowledged"
    REFUSED = "refused"
    NOTHING = "unanswered"


@dataclass(slots=True)
class Claim:
    """One request, as its user knows it."""

    name: str
    marks: list[str]
    """One for each job or task."""
    exit_code: int = 0
    """Of each of its jobs."""
    told: Told = Told.NOTHING
    why: str = ""
    """If it was refused."""
    id: int | None = None
    cancelled: bool = False
    start: datetime | None = None
    """Of a fixed reservation."""


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    detail: str


LOST, TWICE, UNWANTED, MISRECORDED, GROUNDLESS = KINDS = (
    "lost",
    "run twice",
    "run although refused or cancelled",
    "recorded wrongly",
    "refused for another cause than a full disk",
)
_FULL_DISK = ("disk is full", "No space left on device", "disk I/O error")
"""SQLite says the last if it cannot enlarge its log's index."""


def reckon(claims: list[Claim], marks: Iterable[str], records: Iterable[Record]) -> list[Finding]:
    runs, by_name = Counter(marks), defaultdict(list)
    for record in records:
        by_name[record.name].append(record)
    findings = [Finding(TWICE, mark) for mark, times in runs.items() if times > 1]
    for claim in claims:
        findings += _by_the_marks(claim, runs)
        findings += _by_the_records(claim, by_name[claim.name])
        if claim.told is Told.REFUSED and not any(words in claim.why for words in _FULL_DISK):
            findings.append(Finding(GROUNDLESS, f"{claim.name}: {claim.why}"))
    ids = Counter(claim.id for claim in claims if claim.id)
    return findings + [Finding(MISRECORDED, f"id {id} twice") for id, n in ids.items() if n > 1]


def _by_the_marks(claim: Claim, runs: Counter[str]) -> Iterator[Finding]:
    for mark in claim.marks:
        if claim.told is Told.REFUSED or claim.cancelled:
            if runs[mark]:
                yield Finding(UNWANTED, mark)
        elif claim.told is Told.ACKNOWLEDGED and not runs[mark]:
            yield Finding(LOST, mark)


def _by_the_records(claim: Claim, records: list[Record]) -> Iterator[Finding]:
    if claim.told is Told.REFUSED and records:
        yield Finding(MISRECORDED, f"{claim.name} was refused, and is stored")
    if claim.id is None:
        return
    if claim.start:
        found = [(record.id, record.state, record.start) for record in records]
        if found != [(claim.id, State.PLANNED, claim.start)]:
            yield Finding(LOST, f"{claim.name} is {found}")
        return
    state = State.FAILED if claim.exit_code else State.COMPLETED
    end = (State.CANCELLED, None) if claim.cancelled else (state, claim.exit_code)
    found = [(record.array_id or record.id, record.state, record.exit_code) for record in records]
    if found != [(claim.id, *end)] * len(claim.marks):
        reasons = {record.reason for record in records}
        yield Finding(MISRECORDED, f"{claim.name} should be {end}, and is {found}: {reasons}")
