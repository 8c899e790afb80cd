"""The tree of accounts, which keeps changing. It stands for the access database."""

from ccs.model.account_tree import AccountNode
from ccs.model.machine import Limit

_LIMITS = [{"max_nodes": 1}, {"max_nodes": 2}, {"max_cpus": 3}, {"max_running": 2}]


class Accounts:
    def __init__(self):
        self._tree, self._limits = {}, []

    def add_to(self, island):
        return island.with_accounts(self._tree, self._limits)

    def change(self, random):
        """Each user has an account of their name. Return the new state in words."""
        self._tree = {"top": AccountNode()} | {
            name: AccountNode(random.choice([None, "top", "top"]), random.choice([None, 0, 1, 3]))
            for name in ("ada", "bob")
        }
        account, most = random.choice([*self._tree]), random.choice(_LIMITS)
        self._limits = [Limit(account=account, **most)]
        inside = [name for name, node in self._tree.items() if node.parent]
        return f"{inside} are in top, and {account} has {most}"

    def lift_limits(self):
        """Return whether there were any. Work that is larger than a limit would wait for ever."""
        had, self._limits = bool(self._limits), []
        return had
