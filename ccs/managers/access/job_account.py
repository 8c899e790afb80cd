"""Decides which account a request is charged to. The planner's access lists trust the result."""

from ccs.managers.access.user_lookup import is_among, island_owner
from ccs.model.access import Access
from ccs.model.errors import Denied
from ccs.model.notation import listing
from ccs.store.access.accounts import Account, Accounts


def accounts_of(user: str, accounts: Accounts) -> list[Account]:
    """Return the user's accounts, the default first: the chosen one, or the first by name."""
    own = (account for account in accounts.by_name.values() if is_among(user, account.members))
    return sorted(own, key=lambda account: user not in account.default_for)


def account_for(user: str, asked: str, accounts: Accounts, access: Access) -> str | None:
    own = [account.name for account in accounts_of(user, accounts)]
    is_owner = user == island_owner()  # On a personal island, an account is just a label.
    if asked and (asked in own or is_owner):
        return asked
    if asked:
        way_out = f"There is {listing(own)}." if own else "An administrator can add members."
        raise Denied(f"{user} is no member of an account {asked[:80]!r}. {way_out}")
    if not own and access.require_account and not is_owner:
        raise Denied(f"Work here needs an account, and {user} has none. Ask an administrator.")
    return next(iter(own), None)
