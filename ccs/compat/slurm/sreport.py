"""Slurm's `sreport`, which adds up what users and accounts have held in a period."""

import contextlib
import pwd
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

import ccs
from ccs.client.accounting import Total
from ccs.compat.slurm.accounting_table import print_table, read_columns
from ccs.compat.slurm.connect import connect
from ccs.model.errors import InvalidInput
from ccs.model.notation import listing, quoted
from ccs.model.time import HOUR, MINUTE
from ccs.parsing.slurm.getopt import Given, Grammar, items
from ccs.parsing.slurm.notation import format_instant, midnight, parse_instant, parse_number

_GRAMMAR = Grammar(
    "M,clusters|cluster= n,noheader p,parsable P,parsable2 t,time= T,tres= h,help",
    quietly="a,all_clusters Q,quiet v,verbose local federation",
)
_BY_ACCOUNT, _BY_USER = "cluster AccountUtilizationByUser", "cluster UserUtilizationByAccount"
_IN_ALL, _TOP = "cluster Utilization", "user TopUsage"
_REPORTS = {
    _BY_ACCOUNT: ("Cluster/Account/User Utilization", "Cluster,Account,Login,Proper,{}Used,Energy"),
    _BY_USER: ("Cluster/User/Account Utilization", "Cluster,Login,Proper,Account,{}Used,Energy"),
    _IN_ALL: ("Cluster Utilization", "Cluster,{}Allocated,Down,PLND,Idle,Planned,Reported"),
    _TOP: ("Top {} Users", "Cluster,Login,Proper,Account,{}Used,Energy"),
}
"""Each report's title and usual columns."""
_WIDTHS = {
    **dict.fromkeys(("Cluster", "Login", "Planned"), 9),
    **dict.fromkeys(("Used", "Energy", "Down", "PLND Down"), 10),
    **dict.fromkeys(("Allocated", "Idle", "Reported"), 12),
    **dict.fromkeys(("Account", "Proper Name"), 15),
    "TRES Name": 14,
}
_CONDITIONS = ("start", "end", "users", "accounts", "format", "topcount", "group", "clusters")
_UNITS = {"Minutes": MINUTE, "Hours": HOUR, "Seconds": 1}
_RESOURCES = ("cpu", "gres/gpu")


class Row(NamedTuple):
    account: str
    user: str
    hours: dict[str, float]
    """By resource."""


def main(words: Sequence[str]) -> int:
    given, operands = _GRAMMAR.read(words)
    report = _report(operands[:2])
    given |= _conditions(operands[2:])
    unit = _complete(given.get("time", "Minutes"), _UNITS, "unit of time")
    asked = items(given.get("tres", "").lower().replace("all", ",".join(_RESOURCES))) or ["cpu"]
    resources = [_complete(it, _RESOURCES, "TRES") for it in asked]
    title, usual = _REPORTS[report]
    format = given.get("format") or usual.format("TresName," * ("tres" in given))
    columns = read_columns(format, _WIDTHS, f"There are {listing(_WIDTHS, 20)}.")
    start, end = _period(given)
    most = parse_number(given.get("topcount", "10"))
    with connect(given) as client:
        cluster, rows = client.island().name, _rows(client, report, given, start, end)
    if report == _TOP:
        rows = sorted(rows, key=lambda row: -row.hours[resources[0]])[:most]
    if "noheader" not in given:
        period = f"{format_instant(start)} - {format_instant(end - timedelta(seconds=1))}"
        print("-" * 80)
        print(f"{title.format(most)} {period} ({(end - start).total_seconds():.0f} secs)")
        print(f"Usage reported in {'TRES' if 'tres' in given else 'CPU'} {unit}")
        print("-" * 80)
    cells = (_cells(row, it, unit) | {"Cluster": cluster} for row in rows for it in resources)
    print_table(columns, [[row.get(name, "") for name, _ in columns] for row in cells], given)
    return 0


def _complete(start: str, names: Iterable[str], kind: str) -> str:
    """Keywords may be abbreviated, and written in any case."""
    for name in names:
        if start and name.lower().startswith(start.lower()):
            return name
    raise InvalidInput(f"ccs has no {kind} {quoted(start)} here. It has {listing(names, 10)}.")


def _report(words: Sequence[str]) -> str:
    for report in _REPORTS if len(words) == 2 else ():
        if all(map(str.startswith, report.lower().split(), map(str.lower, words))):
            return report
    raise InvalidInput(f"Name one of the reports that ccs has: {listing(_REPORTS)}.")


def _conditions(words: Sequence[str]) -> Given:
    pairs = (word.partition("=") for word in words)
    return {_complete(key, _CONDITIONS, "condition"): value for key, _, value in pairs}


def _period(given: Given) -> tuple[datetime, datetime]:
    """As in Slurm, the period is yesterday unless it is given."""
    now = datetime.now(UTC).replace(microsecond=0)
    today = midnight(now)
    usual = {"start": midnight(today - timedelta(hours=1)), "end": today}
    asked = {it: parse_instant(given[it], past=True, now=now) for it in usual if it in given}
    start, end = (usual | asked).values()
    if start >= end:
        raise InvalidInput("The period is empty. Without end=, it ends at midnight: add end=now.")
    return start, end


def _rows(
    client: "ccs.Client", report: str, given: Given, start: datetime, end: datetime
) -> list[Row]:
    users, accounts = items(given.get("users")), items(given.get("accounts"))
    # An account includes those below it, and two of the named ones may overlap.
    below = [""] if "root" in (accounts or ["root"]) else accounts
    found = {
        (it.account or "root", it.user or ""): it
        for account in below
        for it in client.usage(account=account, subtree=True, since=start, until=end).totals
        if not users or it.user in users
    }
    if report == _IN_ALL:
        return [_row("", "", found.values())]
    if report == _TOP and "group" in given:
        return list(_by_user(found))
    rows = [_row(*key, [total]) for key, total in found.items()]
    if report != _BY_ACCOUNT:
        return sorted(rows, key=lambda row: (row.user, row.account))
    if found and not users:
        sums = {
            it.account: it
            for account in below
            for it in client.usage(
                account=account, subtree=True, by="account", since=start, until=end
            ).totals
            if it.account not in (None, "root")
        }
        rows += [_row(name or "", "", [total]) for name, total in sums.items()]
        rows += [_row("root", "", found.values())] * (below == [""])
    return sorted(rows, key=lambda row: (row.account != "root", row.account, row.user))


def _by_user(found: dict[tuple[str, str], Total]) -> Iterator[Row]:
    for user in sorted({user for _, user in found}):
        own = {account: total for (account, name), total in found.items() if name == user}
        yield _row(",".join(own), user, own.values())


def _row(account: str, user: str, totals: Collection[Total]) -> Row:
    cpus, gpus = sum(it.cpu_hours for it in totals), sum(it.gpu_hours for it in totals)
    return Row(account, user, {"cpu": cpus, "gres/gpu": gpus})


def _cells(row: Row, resource: str, unit: str) -> dict[str, str]:
    used, name = f"{row.hours[resource] * HOUR / _UNITS[unit]:.0f}", ""
    with contextlib.suppress(KeyError):
        name = pwd.getpwnam(row.user).pw_gecos.partition(",")[0]
    return {
        "Account": row.account,
        "Login": row.user,
        "Proper Name": name,
        "TRES Name": resource,
        "Used": used,
        "Allocated": used,
        "Energy": "0",
    }
