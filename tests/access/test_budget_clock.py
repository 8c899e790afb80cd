"""A balance is of one instant, so each second of a running job is either used or still to come."""

import asyncio
import itertools
import time
from contextlib import closing

import pytest

from ccs.managers.access.accounting import Accounting
from ccs.managers.access.budgets import Budgets
from ccs.store.access.accounts import Account, Accounts
from ccs.store.database import Database
from ccs.store.reader import Reader
from tests.store.conftest import new_home  # noqa: F401
from tests.store.stored import StoredRig


@pytest.fixture
def books(new_home):  # noqa: F811
    """A rig, and a function that gives the CPU seconds used by and committed to its account."""
    rig = StoredRig(home := new_home())
    with closing(Database.for_writing(home, "access")) as own:
        budgets = Budgets(rig.island, Accounts(own), Accounting(home, own), Reader(rig.readable))
        yield (
            rig,
            lambda: [it.cpu_seconds for it in asyncio.run(budgets.balances([Account("lab")]))[0]],
        )


def test_no_second_counts_twice_when_the_clock_ticks_during_a_balance(books, monkeypatch):
    rig, balance = books
    rig.now = 1_000_000
    rig.submit(tasks=2, time=1000, account="lab")
    monkeypatch.setattr(time, "time", itertools.count(rig.now + 10).__next__)
    used, committed = balance()
    assert (used >= 20, used + committed) == (True, 2000)
