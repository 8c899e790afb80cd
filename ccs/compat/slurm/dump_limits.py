"""Translates the limits on one line of a `sacctmgr dump` into the keys of ccs."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TypeAlias

from ccs.compat.slurm.conf_parser import Line, Setting
from ccs.compat.slurm.sacctmgr import TRES
from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_COUNT, MAX_DURATION
from ccs.parsing.slurm.getopt import items
from ccs.parsing.slurm.notation import parse_duration

Miss: TypeAlias = Callable[[Setting, str], None]
"""Records that a setting is not carried over, and why."""

# A key with {} takes a list of resources.
GROUP = {
    "grptres": "max_{}",
    "grpjobs": "max_running",
    "grpsubmitjobs": "max_waiting",
    "grpcpus": "max_cpus",
    "grpnodes": "max_nodes",
}
PER_JOB = {
    "maxtresperjob": "max_{}_per_job",
    "maxwalldurationperjob": "max_time",
    "maxcpusperjob": "max_cpus_per_job",
    "maxnodesperjob": "max_nodes_per_job",
}
INHERITED = PER_JOB | {"maxjobs": "max_running", "maxsubmitjobs": "max_waiting"}
PER_USER = {
    "maxtresperuser": "max_{}",
    "maxjobspu": "max_running",
    "maxsubmitjobspu": "max_waiting",
}
PER_ACCOUNT = {
    "maxtresperaccount": "max_{}",
    "maxjobspa": "max_running",
    "maxsubmitjobspa": "max_waiting",
}

_UNSET = ("-1", "unlimited", "infinite", "4294967295")
_NUMBER = re.compile(r"(\d{1,18})([kmg]?)", re.ASCII | re.IGNORECASE)


def limits_of(line: Line, keys: Mapping[str, str], miss: Miss) -> dict[str, int]:
    limits: dict[str, int] = {}
    for theirs, ours in keys.items():
        if (text := line.take(theirs)) is None or text.lower() in _UNSET:
            continue
        setting = line[theirs]
        if ours == "max_time":
            found = {ours: _time(setting)}
        elif "{}" in ours:
            amounts = resources(setting, miss)
            found = {ours.format(name): amount for name, amount in amounts.items()}
        else:
            found = {ours: number(setting, text)}
        for key, value in found.items():
            least, most = (1, MAX_DURATION) if key == "max_time" else (0, MAX_COUNT)
            if least <= value <= most:
                limits[key] = min(value, limits.get(key, value))
            else:
                miss(setting, "that is outside the range of a limit in ccs")
    return limits


def resources(setting: Setting, miss: Miss) -> dict[str, int]:
    """Read `cpu=64,gres/gpu=2` as the amounts of "cpus", "gpus" and "nodes"."""
    found = {}
    for each in items(setting.value):
        name, _, amount = (part.strip() for part in each.lower().partition("="))
        if name not in TRES:
            why = "ccs limits only CPUs, nodes, and GPUs of all types together"
            miss(replace(setting, value=each), why)
        elif amount not in _UNSET:
            found[TRES[name]] = number(setting, amount)
    return found


def number(setting: Setting, text: str) -> int:
    if not (match := _NUMBER.fullmatch(text)):
        raise InvalidInput(f"{setting.place}: {str(setting)[:200]} must have a whole number.")
    return int(match[1]) << 10 * " kmg".index(match[2].lower() or " ")


def _time(setting: Setting) -> int:
    try:
        return parse_duration(setting.value) or 0
    except InvalidInput as error:
        raise InvalidInput(f"{setting.place}: {setting.key}: {error}") from None
