"""What a site's PostgreSQL may do differently, and sessions that outlive their clients."""

import os
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from sqlalchemy import text

from ccs.model.errors import CcsError, Unreachable
from ccs.store import migrations
from ccs.store.backends import backend_of
from ccs.store.database import Database
from ccs.store.lease import Lease
from ccs.store.reader import Reader
from tests.disk import small_disk
from tests.harness import wait_for
from tests.needs import need


@pytest.fixture
def url(new_url):
    return new_url()


@pytest.fixture
def site_default(postgres, url):
    role = urlsplit(url).username
    yield lambda setting: postgres.sql(f"ALTER ROLE {role} SET {setting}")
    postgres.sql(f"ALTER ROLE {role} RESET ALL")


def test_the_lease_is_durable_whatever_the_sites_default(home, url, site_default):
    site_default("synchronous_commit = off")
    site_default("default_transaction_isolation = serializable")
    lease = Lease(home, url, "lab")
    assert lease.ask("SHOW synchronous_commit") == [("on",)]
    assert lease.ask("SHOW transaction_isolation") == [("read committed",)]


def test_a_server_that_only_reads_is_passed_over(home, url, site_default):
    site_default("default_transaction_read_only = on")
    with pytest.raises(Unreachable, match="read-only"):
        Lease(home, url, "lab").holder()


def test_a_new_session_sees_what_the_last_one_is_still_committing(home, postgres):
    old = Database.for_writing(home, "planning")
    new = Database(backend_of(home, "planning"), "planning", writable=True)
    with ThreadPoolExecutor() as pool, old.writing() as connection:
        connection.execute(text("UPDATE counters SET value = 7 WHERE name = 'id'"))
        seen = pool.submit(Reader(new).next_id)
        wait_for(lambda: seen.done() or postgres.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        connection.exec_driver_sql("COMMIT")
    assert seen.result() == 7


def test_a_lease_of_a_newer_format_is_refused(home, url):
    lease = Lease(home, url, "lab")
    lease.ask("UPDATE ccs_head.lease SET format = 999 RETURNING format")
    with pytest.raises(CcsError, match=r"format 999.*Upgrade ccs"):
        lease.take()


@pytest.mark.slow
def test_each_database_refuses_a_write_to_a_full_disk(home, url, postgres):
    need(os.geteuid() == 0, "root, to mount a disk")
    place, role = postgres.directory / "small", urlsplit(url).username
    add = text("INSERT INTO counters SELECT md5(n::text), -1 FROM generate_series(1, 1000) n")
    count = text("SELECT count(*) FROM counters WHERE value = -1")
    with small_disk(place, 8) as disk:
        postgres.keep_tables_in(place / "tables", url)
        try:
            for database in [Database.for_writing(home, name) for name in migrations.names()]:
                disk.fill()
                with pytest.raises(CcsError, match="No space left"), database.writing() as sql:
                    sql.execute(add)
                assert database.rows(count) == [(0,)]
                disk.free()
                with database.writing() as sql:
                    sql.execute(add)
                assert database.rows(count) == [(1000,)]
        finally:
            postgres.recycle()
            postgres.sql(f"DROP TABLESPACE {role}", f"ALTER ROLE {role} RESET ALL")
