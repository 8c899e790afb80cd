"""Turns Slurm's config into an island's. Each setting is carried, or else it is listed."""

import os
import re
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ccs.compat.slurm.conf_nodes import hosts, node_tables, read_nodes, with_defaults
from ccs.compat.slurm.conf_parser import Line, Setting, read_conf
from ccs.compat.slurm.console import printable
from ccs.config.file import island_of
from ccs.config.toml import as_toml
from ccs.model.errors import InvalidInput
from ccs.model.hosts import fold_hosts
from ccs.model.limits import MAX_DURATION
from ccs.model.notation import format_duration, quoted
from ccs.model.time import HOUR
from ccs.parsing.slurm.getopt import items
from ccs.parsing.slurm.notation import parse_duration

_RECORDS = ("nodename", "partitionname", "nodeset", "downnodes", "frontendname")
_OF_SLURM_ITSELF = re.compile(
    r"slurm(ctld|d|sched)?(user|port|.*file|spooldir|debug|syslogdebug|parameters|timeout|loglevel)"
    r"|auth.*|cred.*|.*(savelocation|plugindir)|switchtype|mpi.*|proctracktype|taskplugin.*|port"
    r"|jobacctgather.*|(message|tcp|batchstart|unkillablestep)timeout|treewidth|debugflags|cryptotype"
    r"|minjobage|maxjobcount|returntoservice|scheduler.*|selecttypeparameters|grestypes|fastschedule"
    r"|mailprog|topologyplugin|nodeaddr|nodehostname|cores|links|flags|switch(name|es)|linkspeed"
)
_IDLE_VALUES = ("no", "none", "0", "off", "all", "unlimited", "infinite", "up", "")
_YES = ("yes", "true", "up", "1")
_ONE_HOME = "in ccs, a partition that overlaps lies wholly within one other"
_ADVICE = {
    r"(allowgroups|deny.*|rootonly)": "all may use it, unless you give it `users` or `accounts`",
    r"prolog|epilog": "[scripts] takes one, which gets CCS_ variables, not SLURM_",
    r"jobrequeue": "sbatch requeues a job whose node is lost, unless it has --no-requeue",
    r"preempt.*|gracetime": "only a [[qos]] with preemptible = true gives way, after kill_grace",
    r"accountingstorage.*|.*qos": "accounts and QOS come with the import of a `sacctmgr dump`",
    r"defmemper.*": "a job gets its CPUs' share of the node's memory",
    r"priority.*": "the order comes from the policy, and from the partitions' priorities",
    r"slurmctldhost|control(machine|addr)|backup.*": "the head is where you run `ccs admin init`",
    r"(suspend|resume).*": "ccs does not switch nodes on and off",
    r"oversubscribe|shared": "ccs never books a CPU twice",
    r"state|downnodes": "a node is in once its agent runs, and every partition is open",
    r"weight": "ccs fills nodes in the order of the file, and those with GPUs last",
}


@dataclass(frozen=True, slots=True)
class Imported:
    config: str
    missed: list[str]
    """The settings that are not carried over, one line each, with file and line number."""
    needless: list[str]
    """Keys that only Slurm's own daemons and scheduler need."""


def import_config(slurm_conf: Path, gres_conf: Path | None = None) -> Imported:
    """gres.conf and topology.conf are looked for beside slurm.conf."""
    beside = (slurm_conf.parent / name for name in ("gres.conf", "topology.conf"))
    gres, topology = (read_conf(path) if os.path.exists(path) else [] for path in beside)
    return _Import(
        read_conf(slurm_conf), read_conf(gres_conf) if gres_conf else gres, topology
    ).result(slurm_conf)


class _Import:
    def __init__(self, main: list[Line], gres: list[Line], topology: list[Line]) -> None:
        self._main, self._others = main, gres + topology
        self._missed: dict[tuple[str, str], list[str]] = {}
        self._top = Line()
        for line in main:
            if line.first.key.lower() not in _RECORDS:
                self._top |= line
        self._nodes = read_nodes(main, gres, topology, self._miss)
        self._homes: dict[str, dict[str, Any]] = {}
        """For each node, the partition that it belongs to."""

    def result(self, path: Path) -> Imported:
        partitions = self._partitions()
        if not partitions:
            raise InvalidInput(f"{path} has no partition with nodes. Is it a slurm.conf?")
        document = {
            "name": self._top.take("clustername") or None,
            "planning": self._planning(),
            "licences": self._licences(),
            "partitions": partitions,
            "nodes": self._node_tables(),
        }
        needless = self._sort_out_the_rest()
        missed = [
            printable(f"{place}: {' '.join(dict.fromkeys(settings))}: {why}")
            for (place, why), settings in sorted(self._missed.items(), key=_by_place)
        ]
        notes = "".join(f"#   {line}\n" for line in missed)
        config = as_toml(document) + (notes and f"\n# Not carried over from Slurm:\n{notes}")
        try:
            island_of(tomllib.loads(config), path.parent)
        except InvalidInput as error:
            raise InvalidInput(f"{path} has a value that an island cannot have. {error}") from None
        return Imported(config, missed, needless)

    def _miss(self, setting: Setting, why: str) -> None:
        setting.used = True
        self._missed.setdefault((setting.place, why), []).append(str(setting))

    def _planning(self) -> dict[str, Any]:
        top, planning = self._top, dict[str, Any]()
        multifactor = "basic" not in (top.take("prioritytype") or "")
        if multifactor and top.number("priorityweightfairshare"):
            planning["policy"] = "fairshare"
            if half_life := _duration(top, "prioritydecayhalflife"):
                planning["policy_options"] = {"half_life": format_duration(half_life)}
            elif "prioritydecayhalflife" in top:
                self._miss(top["prioritydecayhalflife"], "past usage always fades, by `half_life`")
        if "killwait" in top:
            planning["kill_grace"] = format_duration(min(top.number("killwait"), HOUR))
            if top.number("killwait") > HOUR:
                self._miss(top["killwait"], "`kill_grace` is at most 1h")
        if timeout := top.number("slurmdtimeout"):
            planning["node_timeout"] = format_duration(timeout)
        return planning

    def _licences(self) -> dict[str, int]:
        licences = {}
        for each in items(self._top.take("licenses")):
            if not (match := re.fullmatch(r"([^:*]+)(?:[:*](\d{1,8}))?", each, re.ASCII)):
                raise InvalidInput(
                    f"{self._top['licenses'].place}: {quoted(each)} is not NAME:COUNT."
                )
            licences[match[1]] = int(match[2] or 1)
        return licences

    def _partitions(self) -> list[dict[str, Any]]:
        """Convert the partitions. The largest take their nodes first; others then overlap them."""
        lines = [(line, self._members(line)) for line in with_defaults(self._main, "partitionname")]
        tables = {}
        for line, members in sorted(lines, key=lambda pair: -len(pair[1])):
            if table := self._partition(line, members):
                tables[id(line)] = table
            else:
                for setting in line.values():
                    setting.used = True
        lines.sort(key=lambda pair: (pair[0].take("default") or "").lower() not in _YES)
        return [tables[id(line)] for line, _ in lines if id(line) in tables]

    def _partition(self, line: Line, members: list[str]) -> dict[str, Any] | None:
        whole = "linear" in (self._top.take("selecttype") or "")
        for key in line.keys() & {"oversubscribe", "shared"}:
            if line[key].value.upper() == "EXCLUSIVE":
                whole = line[key].used = True
        most, default = _duration(line, "maxtime"), _duration(line, "defaulttime")
        table = {
            "name": line.first.value,
            "sharing": "whole-node" if whole else None,
            "default_time": default and format_duration(min(default, most or default)),
            "max_time": most and format_duration(most),
            "priority": line.number("prioritytier", line.number("priority", 1)) - 1 or None,
            "accounts": [
                name for name in items(line.take("allowaccounts")) if name.upper() != "ALL"
            ],
        }
        own = [node for node in members if node not in self._homes]
        homes = {self._homes[node]["name"] for node in members if node in self._homes}
        if own:
            self._homes |= dict.fromkeys(own, table)
            if homes:
                self._miss(line.first, f"it keeps only {fold_hosts(own)}: {_ONE_HOME}")
        elif len(homes) == 1:
            table["nodes"] = fold_hosts(members)
            home = self._homes[members[0]]
            if table.pop("sharing") != home["sharing"]:
                self._miss(line.first, f"it shares nodes as {home['name']} does, which it overlaps")
        else:
            self._miss(line.first, f"it is left out: {_ONE_HOME if homes else 'it has no nodes'}")
            return None
        return table

    def _members(self, line: Line) -> list[str]:
        sets = {each.take("nodeset"): each for each in self._main if "nodeset" in each}
        if not line.take("nodes"):
            return []
        members: list[str] = []
        for name in hosts(line["nodes"]):
            if name.upper() == "ALL":
                members += self._nodes
            elif named := sets.get(name):
                feature = named.take("feature")
                members += (n for n, each in self._nodes.items() if feature in each.features)
                members += hosts(named["nodes"]) if "nodes" in named else ()
            else:
                members.append(name)
        if unknown := [name for name in members if name not in self._nodes]:
            raise InvalidInput(f"{line.first.place}: No NodeName line has {fold_hosts(unknown)}.")
        return list(dict.fromkeys(members))

    def _node_tables(self) -> list[dict[str, Any]]:
        for line in self._main:
            names = hosts(line.first) if line.first.key.lower() == "nodename" else []
            if idle := [name for name in names if name in self._nodes and name not in self._homes]:
                self._miss(line.first, f"no partition has {fold_hosts(idle)}: left out")
        return node_tables(
            (name, self._homes[name]["name"], hardware)
            for name, hardware in self._nodes.items()
            if name in self._homes
        )

    def _sort_out_the_rest(self) -> list[str]:
        records = [line for line in self._main if line.first.key.lower() in _RECORDS]
        needless = {}
        for line in [self._top, *records, *self._others]:
            for key, setting in line.items():
                if setting.used:
                    continue
                if _OF_SLURM_ITSELF.fullmatch(key) or _is_off(setting):
                    needless[key] = setting.key
                else:
                    advice = (text for keys, text in _ADVICE.items() if re.fullmatch(keys, key))
                    self._miss(setting, next(advice, "ccs has nothing like it"))
        return sorted(needless.values())


def _is_off(setting: Setting) -> bool:
    """Whether a setting has no effect, such as PreemptMode=OFF or JobCompType=jobcomp/none."""
    if setting.key.lower().startswith("deny"):
        return not setting.value
    if setting.key.lower() == "jobrequeue":
        return setting.value != "0"
    return setting.value.lower().rpartition("/")[2] in _IDLE_VALUES and setting.value[:1] != "/"


def _duration(line: Line, key: str) -> int | None:
    value = line.take(key)
    try:
        length = None if value is None or value.upper() == "NONE" else parse_duration(value)
    except InvalidInput as error:
        raise InvalidInput(f"{line[key].place}: {error}") from None
    return length and min(length, MAX_DURATION)


def _by_place(entry: tuple[tuple[str, str], Sequence[str]]) -> tuple[str, int]:
    file, _, number = entry[0][0].rpartition(":")
    return file, int(number)
