"""`sshare`: the tree of accounts with their shares and use, in the terms of Slurm's Fair Tree."""

from collections.abc import Sequence

import ccs
from ccs.compat.slurm.accounting_table import print_table
from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.console import notice
from ccs.compat.slurm.sacctmgr import columns_of, tres_minutes
from ccs.display.accounts import how_shares_count
from ccs.model.time import HOUR
from ccs.parsing.slurm.getopt import Grammar, items

_GRAMMAR = Grammar(
    "A,account|accounts= a,all l,long M,clusters= n,noheader o,format= p,parsable P,parsable2 "
    "U,Users u,user|users= h,help"
)
_WIDTHS = {
    "Account": -20,
    "User": 10,
    "RawShares": 10,
    "NormShares": 11,
    "RawUsage": 11,
    "NormUsage": 11,
    "EffectvUsage": 13,
    "FairShare": 10,
    "LevelFS": 10,
    "GrpTRESMins": 30,
    "Cluster": 10,
    "Partition": 12,
}
_SHORT = "Account,User,RawShares,NormShares,RawUsage,EffectvUsage,FairShare"
_LONG = ",".join([*_WIDTHS][:-2])


def main(words: Sequence[str]) -> int:
    given, _ = _GRAMMAR.read(words)
    columns = columns_of(given.get("format") or (_LONG if "long" in given else _SHORT), _WIDTHS)
    with connect(given) as client:
        me, shares = client.access.whoami(), client.access.shares()
    total = sum(it.used_hours for it in shares.standings if not it.depth)
    users, accounts = items(given.get("user")) or [me.user], items(given.get("account"))
    is_flat, rows = "Users" in given, []
    if not is_flat and "root" in (accounts or ["root"]):
        root = {"Account": "root", "RawUsage": f"{total * HOUR:.0f}", "EffectvUsage": _figure(1)}
        rows.append(root | {"NormShares": _figure(0)})
    for it in shares.standings:
        # Clients take the rows of -U for accounts that the user can submit to.
        has_left = it.user == me.user and it.account not in me.accounts
        if is_flat and (has_left or not (it.user and it.account)):
            continue
        name = it.account or "root"
        if name in (accounts or [name]) and (it.user in (None, *users) or "all" in given):
            rows.append(_row(it, total) | {"Account": " " * (it.depth + 1) * (not is_flat) + name})
    rows = [row | {"Cluster": me.island} for row in rows]
    print_table(columns, [[row.get(name, "") for name, _ in columns] for row in rows], given)
    if shares.half_life is None and any(name == "FairShare" for name, _ in columns):
        notice(how_shares_count(shares))
    return 0


def _row(it: "ccs.Standing", total: float) -> dict[str, str]:
    level = None if it.share is None else it.share / it.use if it.use else float("inf")
    return {
        "User": it.user or "",
        "RawShares": str(it.shares),
        "NormShares": _figure(it.share),
        "RawUsage": f"{it.used_hours * HOUR:.0f}",
        "NormUsage": _figure(it.used_hours / (total or 1)),
        "EffectvUsage": _figure(it.use),
        "FairShare": _figure(it.factor),
        "LevelFS": _figure(0 if it.share == 0 else level),
        "GrpTRESMins": tres_minutes(it.cpu, it.gpu),
    }


def _figure(number: float | None) -> str:
    return "" if number is None else f"{number:f}"
