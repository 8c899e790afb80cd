"""Reads the tree of accounts from the access database, which the access manager writes."""

import logging
from contextlib import closing

from ccs.config.home import Home
from ccs.model.errors import CcsError
from ccs.model.machine import Island
from ccs.store.access.accounts import Accounts
from ccs.store.database import Database

log = logging.getLogger(__name__)


class AccountReader:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._accounts: Accounts | None = None

    def add_to(self, island: Island) -> Island:
        """Add the accounts as they are now, or as they were last read, so that planning goes on.

        On a new or upgraded island they can be read only once the access manager has started.
        """
        try:
            with closing(Database.for_reading(self._home, "access")) as database:
                self._accounts = Accounts(database)
        except CcsError as error:
            log.info("The accounts cannot be read now: %s", error)
        return self._accounts.add_to(island) if self._accounts else island
