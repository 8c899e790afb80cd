"""Turns a `sacctmgr dump` into accounts and config. A setting is carried, or else listed."""

import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ccs.client.accounts import AccountChanges, ShareCount
from ccs.compat.slurm.conf_parser import Setting
from ccs.compat.slurm.console import printable
from ccs.compat.slurm.dump_limits import GROUP, INHERITED, limits_of, number, resources
from ccs.compat.slurm.dump_parser import ROOT, Dump, Entry, read_dump
from ccs.compat.slurm.dump_qos import as_written, qos_tables
from ccs.config.toml import as_toml
from ccs.model.account_tree import MAX_SHARES
from ccs.model.notation import listing

_PARENT = ("parent", "2147483647")
"""A dump has the number."""
_DESCRIPTIVE = ("description", "organization", "comment", "classification")
_ADVICE = {
    r"adminlevel": "name administrators and operators under [access] in the config",
    r"coordinator": "only administrators change accounts",
    r"defaultqos": "work has a class only if it asks for one with --qos",
    r"(default)?wckeys?": "ccs has labels, which need no list",
    r"priority": "a partition or a class has a priority, but no account or user",
    r"grptresmins": "only an account has a budget",
    r"gracetime": "all work has the island's kill_grace",
}


@dataclass(frozen=True, slots=True)
class ImportedDump:
    accounts: dict[str, AccountChanges]
    config: str
    """What belongs into the island's config."""
    missed: list[str]
    """What is not carried over as it is, with the places in the file."""
    needless: list[str]
    """Keys that only describe."""


def import_dump(path: Path) -> ImportedDump:
    return _Import(read_dump(path)).result()


class _Import:
    def __init__(self, dump: Dump) -> None:
        self._dump = dump
        self._missed: dict[tuple[str, str], dict[str, None]] = {}
        self._limits: dict[tuple[str, str], dict[str, int]] = {}
        """By account and user, where "" stands for all users together and "*" for each."""
        self._inherited: dict[Entry, dict[str, int]] = {}

    def result(self) -> ImportedDump:
        dump, root = self._dump, self._dump.root
        self._leave_out_what_has_no_place()
        for entry in (root, *root.below()):
            self._inherited[entry] = limits_of(entry.settings, INHERITED, self._miss)
        for key in sorted({key for limits in self._inherited.values() for key in limits}):
            for account in root.accounts:
                self._hand_down(account, key, self._inherited[root].get(key))
        accounts = {
            child.name: self._account(child, parent)
            for parent in (root, *dump.accounts.values())
            for child in parent.accounts
        }
        self._defaults(accounts)
        root.settings.take("fairshare")  # It has no siblings.
        classes, limits = qos_tables(dump, self._miss)
        if of_all := limits_of(root.settings, GROUP, self._miss):
            limits.insert(0, as_written(of_all))
        needless = self._sort_out_the_rest()
        missed = [
            printable(f"{listing(places, 3)}: {what}: {why}")
            for (what, why), places in sorted(self._missed.items(), key=_by_line)
        ]
        return ImportedDump(accounts, as_toml({"qos": classes, "limits": limits}), missed, needless)

    def _miss(self, setting: Setting, why: str) -> None:
        setting.used = True
        self._missed.setdefault((str(setting)[:200], why), {})[setting.place] = None

    def _leave_out_what_has_no_place(self) -> None:
        """Keep one line for each user in each account, and none for the users of the root."""
        for user in self._dump.root.users:
            if user.name != ROOT:
                why = "ccs has no account root, so they work without an account, with one share"
                self._miss(Setting("User", user.name, user.place), why)
            self._drop_limits(user, "it belongs to no account")
        for account in self._dump.accounts.values():
            kept: dict[str, Entry] = {}
            for user in sorted(account.users, key=lambda it: "partition" in it.settings):
                if partition := user.settings.get("partition"):
                    self._miss(partition, "a member may use each partition that admits the account")
                    self._drop_limits(user, "ccs has no limits of members in one partition")
                if (first := kept.setdefault(user.name, user)) is not user:
                    for key, setting in user.settings.items():
                        same = key in first.settings and first.settings[key].value == setting.value
                        if not (same or setting.used):
                            self._miss(setting, f"the user has another line, {first.place}")
            account.users = list(kept.values())

    def _drop_limits(self, user: Entry, why: str) -> None:
        for key in user.settings.keys() & (GROUP | INHERITED):
            self._miss(user.settings.pop(key), why)

    def _hand_down(self, account: Entry, key: str, inherited: int | None) -> None:
        """Set a limit on each user as high in the tree as it can stand.

        In Slurm the nearest setting wins, and in ccs all hold. So one that is raised further down
        is set on each branch instead.
        """
        value = self._inherited[account].get(key, inherited)
        if value is not None and all(
            self._inherited[it].get(key, 0) <= value for it in account.below()
        ):
            self._limits.setdefault((account.name, "*"), {})[key], value = value, None
        for user in account.users:
            if (own := self._inherited[user].get(key, value)) is not None:
                self._limits.setdefault((account.name, user.name), {})[key] = own
        for child in account.accounts:
            self._hand_down(child, key, value)

    def _account(self, account: Entry, parent: Entry) -> AccountChanges:
        member_limits = {"*": self._limits.get((account.name, "*"), {})}
        for user in account.users:
            own = member_limits[user.name] = self._limits.get((account.name, user.name), {})
            for key, value in limits_of(user.settings, GROUP, self._miss).items():
                own[key] = min(value, own.get(key, value))
        changes = AccountChanges(
            parent="" if parent.name == ROOT else parent.name,
            shares=self._shares(account),
            add=[user.name for user in account.users],
            member_shares={user.name: self._shares(user) for user in account.users},
            limits=limits_of(account.settings, GROUP, self._miss),
            member_limits={user: limits for user, limits in member_limits.items() if limits},
        )
        if account.settings.take("grptresmins") not in (None, "-1"):
            minutes = resources(setting := account.settings["grptresmins"], self._miss)
            if "nodes" in minutes:
                self._miss(
                    replace(setting, value=f"node={minutes['nodes']}"),
                    "a budget counts CPUs or GPUs",
                )
            if "cpus" in minutes:
                changes["cpu_hours"] = minutes["cpus"] / 60
            if "gpus" in minutes:
                changes["gpu_hours"] = minutes["gpus"] / 60
            if minutes.keys() - {"nodes"}:
                why = "it becomes a budget that begins unspent, and is renewed only by --period"
                self._miss(replace(setting, value="..."), why)
        return changes

    def _shares(self, entry: Entry) -> ShareCount:
        if (text := (entry.settings.take("fairshare") or "-1").lower()) in _PARENT:
            return "parent"
        return 1 if text == "-1" else min(number(entry.settings["fairshare"], text), MAX_SHARES)

    def _defaults(self, accounts: dict[str, AccountChanges]) -> None:
        """The first line that names a user's default account counts, as in Slurm."""
        defaults: dict[str, Setting] = {}
        users = [
            it for parent in (self._dump.root, *self._dump.accounts.values()) for it in parent.users
        ]
        for user in sorted(users, key=lambda it: _line_of(it.place)):
            if user.settings.take("defaultaccount"):
                defaults.setdefault(user.name, user.settings["defaultaccount"])
        members = {(name, user) for name, it in accounts.items() for user in it["add"]}
        by_account: dict[str, list[str]] = {}
        has_account = {user for _, user in members}
        for name, setting in defaults.items():
            if (account := setting.value.lower(), name) in members:
                by_account.setdefault(account, []).append(name)
            elif account != ROOT or name in has_account:
                self._miss(setting, "the user is no member of such an account")
        for account, names in by_account.items():
            accounts[account]["default_for"] = names

    def _sort_out_the_rest(self) -> list[str]:
        dump, needless = self._dump, set()
        for user in dump.root.users:
            user.settings.take("fairshare")
            if user.name == ROOT:  # Root is always an administrator.
                user.settings.take("adminlevel")
        for entry in (dump.root, *dump.root.below(), *dump.qos.values()):
            for key, setting in entry.settings.items():
                if key in _DESCRIPTIVE:
                    needless.add(key.capitalize())
                elif not setting.used and setting.value != "-1":
                    advice = (why for keys, why in _ADVICE.items() if re.fullmatch(keys, key))
                    self._miss(setting, next(advice, "ccs has no such setting"))
        return sorted(needless)


def _line_of(place: str) -> int:
    return int(place.rpartition(":")[2])


def _by_line(missed: tuple[tuple[str, str], dict[str, None]]) -> Any:
    return min(map(_line_of, missed[1])), missed[0]
