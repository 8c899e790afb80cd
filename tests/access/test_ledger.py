import itertools
from dataclasses import asdict
from datetime import UTC, datetime

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sqlalchemy import delete

from ccs.cli.common.past_times import parse_past
from ccs.model.access import Scope
from ccs.store.access import ledger, tables
from ccs.store.access.accounts import Account, Accounts, Period
from ccs.store.access.audit import AuditTrail
from ccs.store.access.ledger import Charge, Selection, Sum
from ccs.store.access.tokens import Token, Tokens
from ccs.store.database import Database
from tests.store.conftest import home, new_home, postgres, url  # noqa: F401

WORK = st.tuples(st.sampled_from("ab"), st.integers(0, 20), st.integers(0, 9), st.integers(1, 4))


@pytest.fixture
def database(home):  # noqa: F811
    opened = Database.for_writing(home, "access")
    yield opened
    opened.close()


def test_the_migrations_make_the_tables(database):
    with database.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []


def test_tokens_accounts_and_entries_come_back_as_they_were(database):
    tokens = Tokens(database, 0)
    first, secret = tokens.add(Token("ü", "a", frozenset(Scope), 1, 9, acts_for=frozenset("xy")))
    second, _ = tokens.add(Token("b", "a", frozenset(), 1, 9, 7, host="n1", host_key="k"))
    third, _ = tokens.add(Token("c", "a", frozenset(), 1, 9, parent=second.id))
    assert Tokens(database, 8).valid(8) == [first, second, third]
    tokens.revoke(second.id, 2)
    assert (Tokens(database, 8).valid(8), Tokens(database, 9).find(secret)) == ([first], None)
    account = Account("lab", frozenset({"a", "@b"}), frozenset("a"), Period.YEAR, 2**50)
    Accounts(database).save(account)
    assert Accounts(database).by_name == {"lab": account}
    trail = AuditTrail(database)
    trail.conclude(trail.add(5, "a", "host n1", "Cancel", "x"), "done")
    assert [row.outcome for row in trail.newest(since=5, user="a", before_id=0, limit=9)] == [
        "done"
    ]


@settings(max_examples=40, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(WORK, max_size=8), st.integers(0, 25), st.integers(1, 25))
def test_sums_over_a_period_agree_with_counting_each_second(database, work, since, length):
    charges = [
        Charge(id, user, "", "", 1, 0, start, start + time, cpus * time, 0, 10 * time, cpus)
        for id, (user, start, time, cpus) in enumerate(work, 1)
    ]
    with database.writing() as connection:
        connection.execute(delete(tables.ledger))
    ledger.book(database, charges, 1)
    ledger.book(database, charges, 1)  # Once more changes nothing.
    selection = Selection(since, since + length)
    sums = ledger.sums(database, selection, ["user"])
    for user in "ab":
        seconds = itertools.product(work, range(since, since + length))
        held = sum(c for (u, start, time, c), t in seconds if u == user and 0 <= t - start < time)
        in_python = Sum()
        for charge in charges:
            if charge.user == user and (share := selection.share(charge)) is not None:
                in_python.add(charge, share)
        assert asdict(sums.get((user,), Sum())) == pytest.approx(asdict(in_python))
        assert in_python.cpu_seconds == pytest.approx(held)


@pytest.mark.parametrize(("period", "month"), [("month", 12), ("quarter", 10), ("year", 1)])
def test_a_period_follows_the_calendar(period, month):
    last_second = int(datetime(2027, 12, 31, 23, 59, 59, tzinfo=UTC).timestamp())
    assert Period(period).start(last_second) == datetime(2027, month, 1, tzinfo=UTC).timestamp()
    assert Period(period).start(last_second + 1) == last_second + 1


@pytest.mark.parametrize(
    ("text", "day", "hour"),
    [
        *(("2d", 8, 12), ("today", 10, 0), ("yesterday", 9, 0), ("9:00", 10, 9)),
        *(("2pm", 9, 14), ("fri", 5, 0), ("2027-03", 1, 0), ("2027-03-02 8:00", 2, 8)),
    ],
)
def test_times_are_read_looking_back(text, day, hour):
    wednesday = datetime(2027, 3, 10, 12).astimezone()
    assert parse_past(text, wednesday) == datetime(2027, 3, day, hour).astimezone()
