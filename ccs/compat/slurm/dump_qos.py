"""Turns the QOS lines and `QOS=` lists of a `sacctmgr dump` into `[[qos]]` and `[[limits]]`."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from ccs.compat.slurm import dump_limits
from ccs.compat.slurm.conf_parser import Setting
from ccs.compat.slurm.dump_limits import Miss, limits_of, number
from ccs.compat.slurm.dump_parser import ROOT, Dump, Entry, check_name
from ccs.config.schema import MAX_PRIORITY
from ccs.model.notation import format_duration, listing
from ccs.parsing.slurm.getopt import items

_Table: TypeAlias = dict[str, Any]


def qos_tables(dump: Dump, miss: Miss) -> tuple[list[_Table], list[_Table]]:
    allowed: dict[Entry, frozenset[str]] = {}
    _hand_down(dump.root, frozenset({"normal"}), allowed)  # That is Slurm's default.
    named = {name: it for it in reversed(allowed) if "qos" in it.settings for name in allowed[it]}
    for name in sorted(named.keys() - dump.qos.keys()):
        if name != "normal":
            why = "this dump has no line for it, so it has no priority or limits"
            miss(Setting("QOS", name, named[name].settings["qos"].place), why)
    preempted = _preempted(dump, miss)
    classes, limits = [], []
    for name in dict.fromkeys([*dump.qos, *sorted(named)]):
        qos = dump.qos.get(name) or Entry(name, named[name].settings["qos"].place)
        if (people := _people(dump.root, qos, allowed, miss)) is None:
            miss(Setting("QOS", name, qos.place), "no user of an account may use it")
            qos.settings.clear()
            continue
        own = limits_of(qos.settings, dump_limits.PER_JOB | dump_limits.PER_USER, miss)
        table = {
            "name": name,
            "priority": _priority(qos, miss),
            "preemptible": name in preempted or None,
        }
        classes.append(table | people | as_written(own))
        for whom, keys in ({}, dump_limits.GROUP), ({"account": "*"}, dump_limits.PER_ACCOUNT):
            if found := limits_of(qos.settings, keys, miss):
                limits.append({"qos": name} | whom | as_written(found))
        if name == "normal" and (own or any(it["qos"] == name for it in limits)):
            why = "its limits bind only work that asks for it; [[limits]] without qos bind all"
            miss(Setting("QOS", name, qos.place), why)
    return classes, limits


def as_written(limits: Mapping[str, int]) -> _Table:
    return {key: format_duration(it) if key == "max_time" else it for key, it in limits.items()}


def _hand_down(
    entry: Entry, inherited: frozenset[str], allowed: dict[Entry, frozenset[str]]
) -> None:
    """A list replaces what is inherited, unless all its names have a sign."""
    if (text := entry.settings.take("qos")) is not None:
        names = [name.strip() for name in items(text.lower())]
        is_change = names and all(name.startswith(("+", "-")) for name in names)
        added = {name.removeprefix("+") for name in names if not name.startswith("-")} - {""}
        gone = {name[1:] for name in names if name.startswith("-")}
        for name in sorted(added):
            check_name(name, entry.settings["qos"].place)
        inherited = ((inherited if is_change else frozenset()) | added) - gone
    allowed[entry] = inherited
    for child in (*entry.users, *entry.accounts):
        _hand_down(child, inherited, allowed)


def _people(
    root: Entry, qos: Entry, allowed: Mapping[Entry, frozenset[str]], miss: Miss
) -> _Table | None:
    """Return who may use the class, as few accounts and users, or None if nobody may."""

    def is_open(account: Entry) -> bool:
        return all(qos.name in allowed[it] for it in (account, *account.below()))

    def walk(account: Entry) -> Iterator[tuple[str, str]]:
        if is_open(account):
            yield "accounts", account.name
            return
        for user in account.users:
            if user.name != ROOT or account is not root:
                yield "users" if qos.name in allowed[user] else "barred", user.name
        for child in account.accounts:
            yield from walk(child)

    if is_open(root):
        return {}
    found = set(walk(root))
    people = {
        kind: sorted(name for it, name in found if it == kind) for kind in ("users", "accounts")
    }
    if widened := [name for name in people["users"] if ("barred", name) in found]:
        why = f"{listing(widened)} may use it in all their accounts, not only in some"
        miss(Setting("QOS", qos.name, qos.place), why)
    return people if any(people.values()) else None


def _priority(qos: Entry, miss: Miss) -> int | None:
    if (text := qos.settings.take("priority")) in (None, "0", "-1"):
        return None
    setting = qos.settings["priority"]
    miss(replace(setting, value="..."), "it is kept, but a higher class now always goes first")
    if (priority := number(setting, text or "")) > MAX_PRIORITY:
        miss(setting, f"it is lowered to {MAX_PRIORITY}, which is the most")
    return min(priority, MAX_PRIORITY)


def _preempted(dump: Dump, miss: Miss) -> set[str]:
    """Return the classes that another may preempt."""
    names, spared = set[str](), set[str]()
    for qos in dump.qos.values():
        if text := qos.settings.take("preempt"):
            names.update(name.strip() for name in items(text.lower()))
            why = "those become preemptible, and give way to all other work"
            miss(qos.settings["preempt"], why)
        mode = (qos.settings.take("preemptmode") or "cluster").lower()
        if mode == "off":
            spared.add(qos.name)
        elif mode not in ("cluster", "requeue"):
            miss(qos.settings["preemptmode"], "preempted work is stopped, and runs again")
    return names - spared
