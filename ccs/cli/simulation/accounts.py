"""The tree of accounts of a simulated island. No config has it, so it comes from elsewhere."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import ccs
from ccs.model.account_tree import AccountNode
from ccs.model.machine import Island, Limit


def with_live_accounts(island: Island, client: "ccs.Client") -> Island:
    return _with_accounts(island, {it.name: asdict(it) for it in client.access.accounts()})


def with_dumped_accounts(island: Island, dump: Path) -> Island:
    from ccs.compat.slurm.dump_import import import_dump  # Few replays need Slurm's parsers.

    return _with_accounts(island, import_dump(dump).accounts)


def _with_accounts(island: Island, accounts: Mapping[str, Mapping[str, Any]]) -> Island:
    """Each account has the keys of `ccs.Account`. A user may not be shown an account's parent."""
    tree, limits = {}, []
    for name, it in accounts.items():
        tree[name] = AccountNode(
            it["parent"] if it["parent"] in accounts else None,
            _shares(it["shares"]),
            {user: _shares(shares) for user, shares in it["member_shares"].items()},
        )
        by_user = {None: it["limits"], **it["member_limits"]}
        limits += [Limit(user, name, **values) for user, values in by_user.items() if values]
    return island.with_accounts(tree, limits)


def _shares(shares: int | str) -> int | None:
    return shares if isinstance(shares, int) else None  # The one word is "parent".
