"""`sacctmgr`, as far as it lists accounts, their users and QOS, with their shares and limits."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

import ccs
from ccs.compat.slurm.accounting_table import print_table
from ccs.compat.slurm.connect import connect
from ccs.model.errors import InvalidInput
from ccs.parsing.slurm.getopt import Given, Grammar, items
from ccs.parsing.slurm.notation import format_duration

_GRAMMAR = Grammar("n,noheader p,parsable P,parsable2 h,help", quietly="s,associations Q,quiet")
_WIDTHS = {
    **dict.fromkeys(("Cluster", "Account", "User", "DefaultAccount", "ParentName"), 10),
    "Partition": 10,
    "Share": 9,
    "GrpTRES": 13,
    "GrpTRESMins": 13,
    "GrpJobs": 7,
    "GrpSubmit": 9,
    "MaxTRES": 13,
    "MaxJobs": 7,
    "MaxSubmit": 9,
    "MaxWall": 11,
    "QOS": 10,
}
_QOS_WIDTHS = {
    "Name": 10,
    "Priority": 10,
    "PreemptMode": 11,
    "GrpTRES": 13,
    "GrpJobs": 7,
    "GrpSubmit": 9,
    "MaxTRES": 13,
    "MaxWall": 11,
    "MaxTRESPU": 13,
    "MaxJobsPU": 9,
    "MaxSubmitPU": 11,
}
_SYNONYMS = {
    "maxtresperuser": "maxtrespu",
    "maxjobsperuser": "maxjobspu",
    "maxsubmitjobsperuser": "maxsubmitpu",
    "fairshare": "share",
    "shares": "share",
    "maxtresperjob": "maxtres",
    "grpsubmitjobs": "grpsubmit",
    "maxsubmitjobs": "maxsubmit",
    "maxwalldurationperjob": "maxwall",
}
_ASSOCIATIONS = ",".join(name for name in _WIDTHS if name != "DefaultAccount")
_FILLERS = ("where", "withassoc", "tree")
TRES = {"cpu": "cpus", "gres/gpu": "gpus", "node": "nodes"}


def main(words: Sequence[str]) -> int:
    given, operands = _GRAMMAR.read(words)
    verb, entity, *rest = *(word.lower() for word in operands[:2]), *operands[2:], "", ""
    if verb not in ("list", "show") or not entity.startswith(("user", "assoc", "account", "qos")):
        raise InvalidInput(
            "ccs has only `list user`, `list account`, `list assoc` and `list qos` here. "
            "`ccs admin account` changes accounts."
        )
    for word in rest:
        if word and word.lower() not in _FILLERS:
            key, equals, value = word.rpartition("=")
            key = key.lower().removesuffix("s") if equals else "name"
            own = next((it for it in ("user", "qos") if entity.startswith(it)), "account")
            given[own if key == "name" else key] = value
    if entity == "qos":
        return _list_classes(given)
    usual = _ASSOCIATIONS if entity.startswith("assoc") else "Cluster,Account,User"
    columns = columns_of(given.get("format") or usual, _WIDTHS)
    with connect({}) as client:
        me, accounts = client.access.whoami(), client.access.accounts()
        standings = client.access.shares().standings

    users, names = items(given.get("user")), items(given.get("account"))
    rows = [row | {"Cluster": me.island} for row in _rows(accounts, standings, me)]
    rows = [row for row in rows if row["Account"].strip() in (names or [row["Account"].strip()])]
    if users or entity.startswith("user"):
        rows = [row for row in rows if row["User"] and row["User"] in (users or [row["User"]])]
    elif entity.startswith("account") and "User" not in dict(columns):
        rows = [row for row in rows if not row["User"]]
    if "tree" not in map(str.lower, rest):
        rows = [row | {"Account": row["Account"].strip()} for row in rows]
    print_table(columns, [[row.get(name, "") for name, _ in columns] for row in rows], given)
    return 0


def _list_classes(given: Given) -> int:
    columns = columns_of(given.get("format") or ",".join(_QOS_WIDTHS), _QOS_WIDTHS)
    with connect({}) as client:
        classes = client.access.shares().classes
    rows = []
    for it in (it for it in classes if it.name in (items(given.get("qos")) or [it.name])):
        row = _of_all(it.limits) | _per_user(it.member_limits, it.limits)
        row |= {"Name": it.name, "Priority": str(it.priority)}
        row |= {"PreemptMode": "requeue" if it.preemptible else "off"}
        row |= {"MaxJobsPU": row["MaxJobs"], "MaxSubmitPU": row["MaxSubmit"]}
        rows.append(row | {"MaxTRESPU": _tres(it.member_limits, "")})
    print_table(columns, [[row[name] for name, _ in columns] for row in rows], given)
    return 0


def columns_of(format: str, widths: Mapping[str, int]) -> list[tuple[str, int]]:
    """Read a list of fields such as `Account%20,User`."""
    heads, columns = {name.lower(): name for name in widths}, []
    for each in items(format):
        name, _, width = each.lower().partition("%")
        head = heads.get(name) or heads.get(_SYNONYMS.get(name, ""))
        if not head or (width and not width.removeprefix("-").isdecimal()):
            raise InvalidInput(f"Unknown field {each!r}. There are {', '.join(widths)}.")
        columns.append((head, int(width[:5] or widths[head])))
    return columns


def tres_minutes(cpu: "ccs.Budget | None", gpu: "ccs.Budget | None") -> str:
    hours = {name: it.limit_hours for name, it in (("cpu", cpu), ("gres/gpu", gpu)) if it}
    return ",".join(f"{name}={it * 60:.0f}" for name, it in hours.items() if it is not None)


def _rows(
    accounts: Sequence["ccs.Account"], standings: Sequence["ccs.Standing"], me: "ccs.Identity"
) -> Iterator[dict[str, str]]:
    """Yield a row for each account and for each of its members, in the order of the tree."""
    by_name = {it.name: it for it in accounts}
    found = {(it.account, it.user): it for it in standings}
    defaults = {user: it.name for it in accounts for user in it.default_for}
    defaults[me.user] = me.default_account or ""
    for it in standings:
        if it.user or not (account := by_name.get(it.account or "")):
            continue
        each = account.member_limits.get("*", {})
        yield {
            "Account": " " * it.depth + account.name,
            "User": "",
            "ParentName": account.parent or "root",
            "Share": str(account.shares),
            "GrpTRESMins": tres_minutes(account.cpu, account.gpu),
            "QOS": ",".join(it.classes),
            **_of_all(it.limits),
            **_per_user(each, it.limits),
        }
        for user in sorted({*account.members, *[me.user] * (account.name in me.accounts)}):
            limits = own.limits if (own := found.get((account.name, user))) else each
            yield {
                "Account": " " * (it.depth + 1) + account.name,
                "User": user,
                "DefaultAccount": defaults.get(user, ""),
                "Share": str(account.member_shares.get(user, 1)),
                "GrpTRES": _tres(limits, ""),
                "QOS": ",".join((own or it).classes),
                **_per_user(limits, it.limits),
            }


def _of_all(limits: Mapping[str, int]) -> dict[str, str]:
    return {
        "GrpTRES": _tres(limits, ""),
        "GrpJobs": str(limits.get("max_running", "")),
        "GrpSubmit": str(limits.get("max_waiting", "")),
    }


def _per_user(limits: Mapping[str, int], of_all: Mapping[str, int]) -> dict[str, str]:
    """A limit on each request holds for every user, even where it is set for all together."""
    per_job = {
        key: min(value, limits.get(key, value)) for key, value in {**limits, **of_all}.items()
    }
    time = per_job.get("max_time")
    return {
        "MaxTRES": _tres(per_job, "_per_job"),
        "MaxJobs": str(limits.get("max_running", "")),
        "MaxSubmit": str(limits.get("max_waiting", "")),
        "MaxWall": format_duration(timedelta(seconds=time), full=True) if time else "",
    }


def _tres(limits: Mapping[str, int], suffix: str) -> str:
    keys = {name: f"max_{ours}{suffix}" for name, ours in TRES.items()}
    return ",".join(f"{name}={limits[key]}" for name, key in keys.items() if key in limits)
