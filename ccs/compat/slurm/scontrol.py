"""`scontrol`: what clients and job scripts use, and an operator's commonest changes."""

import os
import re
import signal
import time
from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import ccs
from ccs.client.results import Record
from ccs.compat.slurm import scontrol_show
from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.console import notice, printable
from ccs.compat.slurm.job_filters import find
from ccs.model.errors import CcsError, InvalidInput, NotFound
from ccs.model.hosts import expand_hosts, fold_hosts, fold_in_order
from ccs.model.notation import listing
from ccs.model.states import State
from ccs.parsing.slurm.getopt import Given, Grammar
from ccs.parsing.slurm.notation import parse_duration
from ccs.parsing.slurm.request import request

T = TypeVar("T")

_GRAMMAR = Grammar(
    "M,clusters|cluster= o,oneliner h,help",
    quietly="a,all d,details Q,quiet v,verbose local federation hide sibling",
)
_UPDATES = {
    "name": "job-name",
    "jobname": "job-name",
    "account": "account",
    "qos": "qos",
    "partition": "partition",
    "starttime": "begin",
    "dependency": "dependency",
    "priority": "priority",
    "deadline": "deadline",
    "comment": "comment",
    "excnodelist": "exclude",
    "features": "constraint",
}
"""Maps the keys of `scontrol update` to the sbatch options that set the same thing."""


def main(words: Sequence[str]) -> int:
    given, operands = _GRAMMAR.read(words)
    verbs: dict[str, Callable[[Given, list[str]], int]] = {
        "show": _show,
        "update": _update,
        "ping": _ping,
        **dict.fromkeys(("hold", "uhold"), _hold),
        "release": lambda given, ids: _each(given, ids, ccs.Client.release, State.HELD),
        "requeue": _requeue,
    }
    return _pick(verbs, operands)(given, operands[1:])


def _pick(choices: dict[str, T], words: Sequence[str]) -> T:
    """Keywords may be abbreviated, and written in any case."""
    word = words[0].lower() if words else ""
    for name, choice in choices.items():
        if word and name.startswith(word):
            return choice
    asked = f"{word!r} is not among" if word else "Name one of"
    raise InvalidInput(f"{asked} the keywords that ccs has here: {listing(choices, 12)}.")


def _show(given: Given, words: list[str]) -> int:
    words = [*words[0].split("=", 1), *words[1:]] if words else []
    name = words[1] if words[1:] else None
    kinds = {kind: kind for kind in (*scontrol_show.KINDS, *_LISTS, "config")}
    kind = _pick(kinds | {"jobid": "jobs", "nodename": "nodes"}, words)
    if kind in _LISTS:  # Job scripts ask for these, and they need no island.
        hosts = name or os.environ.get("SLURM_JOB_NODELIST") or os.environ.get("CCS_NODES")
        if not hosts:
            raise InvalidInput("The host list is empty. Name one, or run this inside a job.")
        print(_LISTS[kind](expand_hosts(hosts)))
        return 0
    with connect(given) as client:
        if kind == "config":
            print(time.strftime("Configuration data as of %Y-%m-%dT%H:%M:%S"))
            for key, value in scontrol_show.config(client).items():
                print(f"{key:23} = {printable(str(value))}")
            return 0
        blocks = list(scontrol_show.KINDS[kind](client, name))
    if name and not blocks:
        raise NotFound(name) if kind == "jobs" else CcsError(f"{name} is not among the {kind}.")
    if not blocks:
        print(f"No {kind} in the system")
    for block in blocks:
        lines = (" ".join(f"{k}={printable(str(v))}" for k, v in line.items()) for line in block)
        print(" ".join(lines) if "oneliner" in given else "\n   ".join(lines) + "\n")
    return 0


_LISTS: dict[str, Callable[[Iterable[str]], str]] = {
    "hostnames": "\n".join,
    "hostlist": fold_in_order,
    "hostlistsorted": lambda names: fold_hosts(sorted(names)),
}


def _ping(given: Given, words: list[str]) -> int:
    with connect(given) as client:
        print(f"Slurmctld(primary) at {client.island().name} is UP")
    return 0


def _is_waiting(record: Record) -> bool:
    return not (record.state is State.RUNNING or record.state.is_final)


def _named(
    client: "ccs.Client", ids: Sequence[str], fits: Callable[[Record], bool]
) -> list[Record]:
    """Find the named jobs, and keep the elements that fit. If none does, the island says why."""
    if not ids:
        raise InvalidInput("Name a job.")
    records = []
    for id in ids:
        if not (found := find(client, [id.lower().removeprefix("jobid=")])):
            raise NotFound(id)
        records += [record for record in found if fits(record)] or found[:1]
    return records


def _hold(given: Given, ids: list[str]) -> int:
    with connect(given) as client:
        outcomes = client.withdraw(*_named(client, ids, _is_waiting), hold=True)
    errors = [error for error in outcomes if isinstance(error, CcsError)]
    for error in errors:
        notice(f"error: {error}")
    return int(bool(errors))


def _requeue(given: Given, ids: list[str]) -> int:
    # A job that requeues itself gets SIGTERM before we have the answer. If that killed us, its
    # script would take the requeue for a failure.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    return _each(given, ids, ccs.Client.requeue, State.RUNNING)


def _each(
    given: Given, ids: list[str], change: Callable[["ccs.Client", Record], object], state: State
) -> int:
    with connect(given) as client:
        for record in _named(client, ids, lambda record: record.state is state):
            change(client, record)
    return 0


def _update(given: Given, words: list[str]) -> int:
    if words and "=" not in words[0]:  # As in `update job 7 ...`.
        words = ["=".join(words[:2]), *words[2:]]
    words = [re.sub(r"^(\w+)([-+])=", r"\1=\2", word) for word in words]  # TimeLimit+=30
    pairs = {key.lower(): value for key, _, value in (word.partition("=") for word in words)}
    job, nodes = pairs.pop("jobid", pairs.pop("job", None)), pairs.pop("nodename", None)
    with connect(given) as client:
        if job:
            for record in _named(client, [job], lambda record: not record.state.is_final):
                _update_job(client, record, dict(pairs))
        elif nodes:
            _update_nodes(client, nodes, pairs)
        else:
            raise InvalidInput("ccs updates JobId=ID and NodeName=NODES.")
    return 0


def _update_job(client: "ccs.Client", record: Record, pairs: dict[str, str]) -> None:
    limit = _new_limit(record, pairs.pop("timelimit")) if "timelimit" in pairs else None
    if unknown := pairs.keys() - _UPDATES.keys():
        raise InvalidInput(f"{min(unknown)} cannot be updated here. `ccs alter` changes the rest.")
    changes: dict[str, Any] = request({_UPDATES[k]: v for k, v in pairs.items()}, notice)
    del changes["cpus"]
    if "dependency" in pairs:
        changes = dict.fromkeys(("after", "after_any", "after_failure")) | changes
    if "qos" in pairs:
        changes.setdefault("qos", None)
    if "comment" in pairs:
        changes["label"] = dict(record.labels) | {"comment": pairs["comment"]}
    if limit and record.state is State.RUNNING and limit > record.time_limit:
        client.extend(record, limit - record.time_limit)
    elif limit:
        changes["time"] = limit
    if changes:
        client.alter(record, **changes)


def _new_limit(record: Record, text: str) -> timedelta:
    sign = {"+": 1, "-": -1}.get(text[:1])
    if not (seconds := parse_duration(text[1:] if sign else text)):
        raise InvalidInput("TimeLimit needs a length, such as 2:00:00 or +30.")
    length = timedelta(seconds=seconds)
    if sign == -1 and length >= record.time_limit:
        raise InvalidInput(f"TimeLimit={text} would leave it no time. `scancel` ends a job.")
    return record.time_limit + sign * length if sign else length


def _update_nodes(client: "ccs.Client", nodes: str, pairs: dict[str, str]) -> None:
    state, reason = pairs.pop("state", "").upper(), pairs.pop("reason", "")
    if pairs or state not in ("DRAIN", "DOWN", "RESUME", "UNDRAIN", "IDLE"):
        raise InvalidInput("Of a node, ccs updates State=DRAIN, DOWN or RESUME, and Reason.")
    if state not in ("DRAIN", "DOWN"):
        client.resume(nodes)
    elif reason:
        client.drain(nodes, reason, now=state == "DOWN")
    else:
        raise InvalidInput("You must specify a reason when DOWNING or DRAINING a node.")
