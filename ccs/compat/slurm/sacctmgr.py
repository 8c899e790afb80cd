"""`sacctmgr`, as far as clients use it: to learn which accounts a user has."""

from collections.abc import Sequence

from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.sacct import print_table
from ccs.model.errors import InvalidInput
from ccs.parsing.slurm.getopt import Given, Grammar, items

_GRAMMAR = Grammar("n,noheader p,parsable P,parsable2 h,help", quietly="s,associations Q,quiet")
_HEADS = {name.lower(): name for name in ("Cluster", "Account", "User", "DefaultAccount", "QOS")}
_FILLERS = ("where", "withassoc")


def main(words: Sequence[str]) -> int:
    given, operands = _GRAMMAR.read(words)
    verb, entity, *rest = *(word.lower() for word in operands[:2]), *operands[2:], "", ""
    if verb not in ("list", "show") or not entity.startswith(("user", "assoc", "account")):
        raise InvalidInput(
            "ccs has only `list user`, `list account` and `list assoc` here. "
            "`ccs admin account` changes accounts."
        )
    conditions = {}
    for word in rest:
        if word and word.lower() not in _FILLERS:
            key, equals, value = word.rpartition("=")
            key = key.lower().removesuffix("s") if equals else "name"
            own = "user" if entity.startswith("user") else "account"
            conditions[own if key == "name" else key] = value
    return list_members(given | conditions)


def list_members(given: Given) -> int:
    """Print a row for each user in each account, filtered by `user` and `account`."""
    columns = []
    for each in items(given.get("format") or "Cluster,Account,User"):
        name, _, width = each.lower().partition("%")
        if name not in _HEADS or (width and not width.removeprefix("-").isdecimal()):
            raise InvalidInput(f"Unknown field {each!r}. There are {', '.join(_HEADS.values())}.")
        columns.append((_HEADS[name], int(width[:5] or 10)))
    with connect({}) as client:
        me, accounts = client.access.whoami(), client.access.accounts()
    defaults = {user: account.name for account in accounts for user in account.default_for}
    users = [me.user] if "Users" in given else items(given.get("user"))
    rows = [
        {
            "Cluster": me.island,
            "Account": account.name,
            "User": user,
            "QOS": "",
            "DefaultAccount": defaults.get(user, ""),
        }
        for account in accounts
        for user in account.members
        if user in (users or [user])
        and account.name in (items(given.get("account")) or [account.name])
    ]
    print_table(columns, [[row[name] for name, _ in columns] for row in rows], given)
    return 0
