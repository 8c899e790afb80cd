"""Selects the jobs that a command is about, by their ids and by filters."""

import contextlib
import pwd
import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime

import ccs
from ccs.client.results import Record
from ccs.compat.slurm.job_fields import CODES, MIN_JOB_AGE, Job, Lookups
from ccs.model.errors import InvalidInput
from ccs.model.hosts import expand_hosts, split_list
from ccs.model.limits import MAX_PAGE_SIZE
from ccs.model.terms import Kind
from ccs.parsing.notation import parse_array
from ccs.parsing.slurm.getopt import Given, items

_ID = re.compile(r"(\d{1,18})(?:_(?:\*|\[?([\d,:%-]+)\]?))?(?:\.\w+)?", re.ASCII)


def find(client: "ccs.Client", ids: Iterable[str]) -> list[Record]:
    """Find the jobs of `7`, `7_3`, `7_[1-5]` or `7.0`, each once. Unknown ids are skipped."""
    wanted: dict[int, set[int] | None] = {}
    for text in (each for listed in ids for each in split_list(listed)):
        if not (match := _ID.fullmatch(text)):
            raise InvalidInput(f"Invalid job id: {text}")
        id = int(match[1])
        earlier = wanted.get(id, set())
        is_whole = earlier is None or not match[2]
        wanted[id] = None if is_whole else {*(earlier or ()), *parse_array(match[2]).indices}

    def is_wanted(record: Record) -> bool:
        indices = wanted.get(record.array_id or 0, set())
        return wanted.get(record.id, ()) is None or indices is None or record.array_index in indices

    numbers = list(wanted)
    found = {
        record.id: record
        for start in range(0, len(numbers), MAX_PAGE_SIZE)
        for record in client.list(*numbers[start : start + MAX_PAGE_SIZE], all=True)
    }
    return [record for record in found.values() if record.kind is Kind.JOB and is_wanted(record)]


def parse_states(text: str) -> set[str]:
    names = {code: name for name, code in CODES.items()}
    asked = {names.get(word, word) for word in items(text.upper())}
    if unknown := asked - CODES.keys() - {"ALL"}:
        raise InvalidInput(f"Invalid job state specified: {min(unknown)}")
    return set(CODES) if "ALL" in asked else asked


def chosen(client: "ccs.Client", records: Iterable[Record], given: Given) -> list[Job]:
    """The jobs that pass the filters which squeue, sacct and scancel have in common."""
    lookups = Lookups(client)
    jobs = [Job(record, lookups) for record in records if record.kind is Kind.JOB]
    allowed: dict[str, Collection[str]] = {
        name: given[name].split(",")
        for name in ("name", "partition", "account", "qos", "wckey")
        if given.get(name)
    }
    if given.get("user"):
        allowed["user"] = users(given)
    if "states" in given:
        allowed["states"] = parse_states(given["states"])
    for name, values in allowed.items():
        jobs = [job for job in jobs if _value(job, name) in values]
    if given.get("nodelist"):
        nodes = set(expand_hosts(given["nodelist"]))
        jobs = [job for job in jobs if nodes.intersection(job.record.nodes)]
    if reservation := given.get("reservation"):
        ids = {r.id for r in client.list() if reservation in (r.name, str(r.id), str(r.array_id))}
        jobs = [job for job in jobs if job.record.inside in ids]
    return jobs


def in_queue(client: "ccs.Client", ids: Sequence[str], given: Given) -> list[Job]:
    """The jobs that squeue and scontrol show: the named ones, or the unfinished and the recent."""
    if ids:
        records = find(client, ids)
    else:
        since = datetime.now(UTC) - MIN_JOB_AGE
        all = given.get("states") not in ("PD", "PD,R")
        records = client.list(all=all, ended_after=since, user=only_user(given))
    # The array's id goes to its last unfinished element, so that the id is there until the end.
    named = {text.removesuffix("_*") for listed in ids for text in split_list(listed)}
    in_order = sorted(records, key=lambda it: (not it.state.is_final, it.array_index or 0))
    last = {it.array_id: it.id for it in in_order if not ids or str(it.array_id) in named}
    standing = {id for array, id in last.items() if array}
    return [
        replace(job, stands_for_array=True) if job.record.id in standing else job
        for job in chosen(client, records, given)
    ]


def _value(job: Job, name: str) -> object:
    if name == "states":
        return job.state
    return job.label(name) if name in ("qos", "wckey") else getattr(job.record, name)


def users(given: Given) -> list[str]:
    """Return the names of the users in --user, which may also hold uids."""
    names = items(given.get("user"))
    for place, name in enumerate(names):
        with contextlib.suppress(KeyError, ValueError, OverflowError):
            names[place] = pwd.getpwuid(int(name)).pw_name
    return names


def only_user(given: Given) -> str | None:
    """Return the user if --user names just one, so that the island can do the filtering."""
    return names[0] if len(names := users(given)) == 1 else None


def folded(jobs: Sequence[Job]) -> list[Job]:
    """Fold each array's waiting elements into one row."""
    rows: dict[object, list[Job]] = {}
    for job in jobs:
        record = job.record
        key = (record.array_id, job.reason) if record.array_id and job.is_pending else record.id
        rows.setdefault(key, []).append(job)
    return [
        replace(
            row[0],
            indices=tuple(job.record.array_index or 0 for job in row),
            stands_for_array=any(job.stands_for_array for job in row),
        )
        for row in rows.values()
    ]
