"""The columns by which accounts, labels and names are found, as written and as migrated."""

from sqlalchemy import MetaData, Table, insert, select

from ccs.engine.events import Decisions
from ccs.model.attempt import ENDED, Attempt
from ccs.model.request import Request
from ccs.model.slot import Size
from ccs.model.states import State
from ccs.model.terms import Terms
from ccs.store import charges, migrations
from ccs.store.backends import backend_of
from ccs.store.database import Database
from ccs.store.retention import purge
from ccs.store.tables import labels, requests
from ccs.store.writer import Writer

LONG = "".join(map(chr, range(0x4E00, 0x4E00 + 4000)))
ONE, TWO = frozenset({("a", "bc")}), frozenset({("a", "bc"), ("k\0", LONG)})
TERMS = [
    Terms(name="Näme 100%", account="lab", labels=ONE),
    Terms(name="Näme 100%", account="lab", labels=ONE),
    Terms(name="nÄme\0end", account="Lab", labels=TWO),
    Terms(name='"account": "lab"', labels=frozenset({("ab", "c")})),
    Terms(duration=60, account="lab", extend=60),
    Terms(),
]


def commit(store, terms_by_id, **fields):
    changed = {
        id: Request(id, "u1", 0, terms, 60, Size(1, 2, 3, 4), **fields)
        for id, terms in terms_by_id.items()
    }
    store.commit(Decisions(changed=changed), [], 99, 0)


def filled(home):
    commit(store := Writer(Database.for_writing(home, "planning")), dict(enumerate(TERMS, 1)))
    return store


def found(store, **filters):
    return [row.id for row in store.requests(**filters)]


def test_each_filter_finds_only_its_own(home):
    store = filled(home)
    assert found(store, labels=ONE) == [1, 2, 3]
    assert found(store, labels=TWO) == [3]
    names = {"NäME": [1, 2], "Ä": [3], "%": [1, 2], "_": [], "\0e": [3], "end": [3]}
    assert {name: found(store, name=name) for name in names} == names
    cpu_seconds, gpu_seconds, others = charges.outstanding(store.connection, ["lab"])
    assert (cpu_seconds, gpu_seconds, [row.id for row in others]) == (240, 480, [5])


def test_an_altered_request_is_found_by_its_new_terms(home):
    commit(store := filled(home), {1: Terms(name="new", labels=frozenset({("x", "y")}))})
    assert (found(store, labels=ONE), found(store, labels=[("x", "y")])) == ([2, 3], [1])
    assert found(store, name="new") == [1]


def test_labels_go_with_the_last_request_that_has_them(home):
    ended = {"state": State.CANCELLED, "current": Attempt(ENDED, ended=1)}
    commit(store := filled(home), {1: TERMS[0], 3: TERMS[2]}, **ended)
    assert purge(store.connection, store.connection, before=9, through=9) == 2
    assert found(store, labels=ONE) == [2]
    assert len(store.connection.rows(select(labels))) == 2


def test_the_migration_fills_them_as_the_writer_does(home, new_home):
    written = filled(new_home(name="written")).connection
    backend = backend_of(home, "planning")
    database = Database(backend, "planning", writable=True)
    with database.writing() as connection:
        backend.create(connection)
        migrations.upgrade(connection, "planning", 2)
        old = Table("requests", MetaData(), autoload_with=connection)
        rows = written.rows(select(*requests.c[tuple(old.c.keys())]))
        connection.execute(insert(old), [row._asdict() for row in rows])
    database.migrate()
    for table in requests, labels:
        assert sorted(database.rows(select(table))) == sorted(written.rows(select(table)))
