import asyncio
import subprocess
import sys
import time
from urllib.parse import urlsplit

import pytest
from sqlalchemy import text

from ccs.managers.island import standby
from ccs.model.errors import CcsError, Unreachable
from ccs.store.database import Database
from ccs.store.errors import Deposed
from ccs.store.lease import Lease, load_document, save_document
from ccs.store.reader import Reader

COUNT = text("UPDATE counters SET value = value + 1 WHERE name = 'id'")


@pytest.fixture
def url(new_url):
    return new_url()


@pytest.fixture
def spare(new_home, url):
    return new_home(url, "spare")


def take_over(home, spare, url):
    Lease(home, url, "lab").renew(0)
    return Lease(spare, url, "lab").take()


def test_a_restarted_head_goes_on_at_once_and_a_standby_waits(home, spare, url):
    lease = Lease(home, url, "lab")
    assert lease.take() == 1
    lease.renew(600)
    assert Lease(spare, url, "lab").take() is None
    assert take_over(home, spare, url) == 2
    assert not lease.renew()


def test_a_head_that_stalls_in_a_transaction_neither_blocks_nor_commits(home, spare, url):
    old = Database.for_writing(home, "planning")

    def stall():
        with old.writing() as connection:
            connection.execute(COUNT)
            connection.execute(COUNT)
            take_over(home, spare, url)
            with Database.for_writing(spare, "planning").writing() as new:
                new.execute(COUNT)

    with pytest.raises(Unreachable):
        stall()
    with pytest.raises(Deposed), old.writing() as connection:
        connection.execute(COUNT)
    assert Reader(old).next_id() == 2


def test_documents_are_shared_and_fenced(home, spare, url):
    assert load_document(url, "charter") is None
    save_document(url, 1, "charter", "first")
    save_document(url, take_over(home, spare, url), "charter", "second")
    with pytest.raises(Deposed):
        save_document(url, 1, "charter", "stale")
    assert load_document(url, "charter") == "second"


def test_two_islands_cannot_share_a_database(home, spare, url):
    with pytest.raises(CcsError, match='holds the island "lab", and this is "other"'):
        Lease(spare, url, "other").take()


def test_without_the_driver_the_error_says_how_to_get_it():
    code = "import sys; sys.modules['psycopg'] = None; import ccs.store.lease as lease; "
    command = [sys.executable, "-c", code + "lease.load_document('postgresql://', 'charter')"]
    assert "ccs-planner[postgres]" in subprocess.run(command, capture_output=True, text=True).stderr


def test_connections_come_back_after_a_restart(home, postgres):
    writer, reader = Database.for_writing(home, "planning"), Database.for_reading(home, "planning")
    assert Reader(reader).next_id() == 1
    postgres.stop()
    try:
        with pytest.raises(Unreachable, match=r"head\.database"):
            Reader(reader).next_id()
    finally:
        postgres.start()
    with writer.writing() as connection:
        connection.execute(COUNT)
    assert Reader(reader).next_id() == 2


@pytest.mark.parametrize("fault", ["taken", "cut off"])
def test_losing_the_lease_cancels_the_work(home, spare, url, postgres, monkeypatch, fault):
    monkeypatch.setattr(standby, "_RENEW_SECONDS", 0.05)
    monkeypatch.setattr(standby, "LEASE_SECONDS", 0.5 if fault == "cut off" else 60)
    name, renewals = urlsplit(url).username, []

    async def lead():
        async with standby.leading(home, url, lambda *heard: renewals.append(heard)):
            if fault == "taken":
                take_over(home, spare, url)
            else:
                postgres.sql(
                    f"ALTER ROLE {name} NOLOGIN",
                    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                    f"WHERE usename='{name}'",
                )
            await asyncio.sleep(60)

    began = time.clock_gettime(time.CLOCK_BOOTTIME)
    with pytest.raises(Deposed):
        asyncio.run(lead())
    assert renewals[0][0] == 1
    assert renewals[0][1] > began


def test_a_head_that_stops_hands_over_at_once(home, spare, url):
    async def lead():
        async with standby.leading(home, url, lambda *heard: None):
            pass

    asyncio.run(lead())
    assert Lease(spare, url, "lab").take() == 2
