from dataclasses import astuple, replace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from ccs.engine.events import Cancel, Decisions, Submit
from ccs.model.attempt import ENDED, Attempt, Deploying
from ccs.model.charge import Charge
from ccs.model.errors import CcsError, Unreachable
from ccs.model.machine import Gpu, Node, NodeState
from ccs.model.request import Request, Usage
from ccs.model.slot import Place, Share, Size, Slot
from ccs.model.states import State
from ccs.model.terms import Array, Dimension, Kind, Prefer, Range, ResourceRequest, Terms
from ccs.store.database import Database
from ccs.store.reader import UNFINISHED, Reader
from ccs.store.rows import unfinished_request_from_row
from ccs.store.tables import metadata
from ccs.store.writer import Submission, Writer
from tests.engine.rig import Rig, island_of, with_options


def writable(home):
    return Database.for_writing(home, "planning")


@pytest.fixture
def island():
    return Rig(island_of([Node("n1", "main", 4, 400, (Gpu("a", 1),)), Node("n2", "main", 4, 400)]))


def commit(store, island, *events, submitted=()):
    store.commit(island.cycle(*events), submitted, island.engine.next_id, island.now)


def submit(array=None, hold=False, **options):
    return Submit("u1", with_options(Terms(), **options), array, hold)


def test_the_migrations_make_the_tables(home):
    with writable(home).reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_unfinished_requests_come_back_as_they_were(home, island):
    store = Writer(writable(home))
    commit(store, island, submit(gpus=1, name="naïve\n'x'"), submit(gpus=1, after=[1], on=["n1"]))
    commit(store, island, submit(kind=Kind.RESERVATION, at=50), submit(Array((3, 5), 1), hold=True))
    commit(store, island, submit(inside=3, hold=True), Cancel(1))

    reader = Reader(Database.for_reading(home, "planning"))
    stored = map(unfinished_request_from_row, reader.requests(states=UNFINISHED))
    kept = (r if r.is_firm else replace(r, slot=None) for _, r in sorted(island.store.items()))
    assert list(map(astuple, stored)) == list(map(astuple, kept))
    assert [row.text for row in reader.events(0, 99, [])] == [note.text for note in island.notes]
    assert reader.next_id() == 8


def test_an_arrays_elements_are_counted_by_the_database(home, island):
    store = Writer(writable(home))
    commit(store, island, submit(Array(tuple(range(10, 40))), nodes=1, duration=60))
    commit(store, island, Cancel(31))
    groups = store.element_groups(1, UNFINISHED)
    assert sorted((it.state, it.lowest_index, it.highest_index, it.size) for it in groups) == [
        ("planned", 12, 27, 16),
        ("planned", 28, 38, 11),
        ("running", 10, 11, 2),
    ]
    assert store.element_nodes(1, State.RUNNING, [groups[0].terms]) == ["n1", "n2"]
    assert [row.cpus for row in store.element_progress(1)] == [4, 4]


@pytest.mark.parametrize(("on_nfs", "journal"), [(False, "wal"), (True, "truncate")])
def test_sqlite_syncs_each_commit(new_home, on_nfs, journal):
    home = new_home()
    home.on_network_filesystem = on_nfs
    database = writable(home)
    assert database.rows(text("PRAGMA journal_mode")) == [(journal,)]
    assert database.rows(text("PRAGMA synchronous")) == [(2,)]  # FULL


def test_a_reader_waits_for_the_tables(home):
    reader = Reader(Database.for_reading(home, "planning"))
    with pytest.raises(Unreachable):
        reader.next_id()
    writable(home)
    assert reader.next_id() == 1


def test_a_nul_in_a_users_text_is_stored(home, island):
    store = Writer(writable(home))
    commit(store, island, submit(), submitted=[Submission(1, "u1", "a\0b", b"\0")])
    store.commit(Decisions(nodes={"n1": NodeState(drained="a\0b")}), [], 2, 0)
    assert (store.submitted_with("u1", "a\0b"), store.submitted_with("u1", "a")) == (1, None)
    assert store.command(1) == b"\0"
    assert store.nodes(island.island)["n1"].drained[::2] == "ab"


def test_a_label_matches_only_itself(home):
    texts = ["a", "A", "a.", ".*", "a b", "\\", "\\d", '"', '"], ["a', "(?i)a", "é", "%", "#-&~{1}"]
    store = Writer(writable(home))
    labels = [frozenset({("a", value), ("k", value)}) for value in texts]
    requests = {
        id: Request(id, "u1", 0, Terms(labels=each), 60, Size())
        for id, each in enumerate(labels, 1)
    }
    store.commit(Decisions(changed=requests), [], 99, 0)
    for id, value in enumerate(texts, 1):
        assert [row.id for row in store.requests(labels=[("k", value)])] == [id]


def test_a_cycle_that_cannot_be_stored_leaves_no_trace(home, url, island):
    database = writable(home)
    store = Writer(database)
    with database.writing() as connection:
        connection.exec_driver_sql("DROP TABLE events" if url else "PRAGMA max_page_count = 30")
    with pytest.raises(CcsError, match="does not exist" if url else "disk is full"):
        commit(
            store,
            island,
            submit(Array(tuple(range(1000)))),
            submitted=[Submission(1, "u1", "k", b"")],
        )
    assert (store.requests(), store.submitted_with("u1", "k"), store.next_id()) == ([], None, 1)


def test_a_node_is_down_until_it_has_been_seen(home, island):
    store = Writer(writable(home))
    for state in (NodeState(deployed="image"), NodeState(drained="its set-up failed")):
        store.commit(Decisions(nodes={"n1": state}), [], 1, 0)
        unseen = NodeState("its agent has not connected")
        assert store.nodes(island.island) == {"n1": state, "n2": unseen}


def test_a_request_that_is_being_deployed_is_listed_as_planned_and_recovered_as_running(home):
    demand = ResourceRequest(nodes=1, licences=frozenset({("a", 1), ("b", 2)}))
    terms = Terms(demand, 60, range=Range(Dimension.NODES), prefer=Prefer.LARGEST, deploy="image")
    request = Request(1, "u1", 0, terms, 60, Size(1, 4, 400), state=State.RUNNING)
    request.slot = Slot(0, 70, (Share("main", 1, 1, 4, 400),))
    request.placement = (Place(("n1",), (0, 1, 2, 3)),)
    request.lead, request.current = 10, Attempt(Deploying(("n1",)))
    store = Writer(writable(home))
    store.commit(Decisions(changed={1: request}), [], 2, 0)

    (row,) = store.requests(states=[State.PLANNED])
    assert store.holding() == [row]
    assert (row.start, row.end) == (10, 70)
    assert row.progress == '{"lead": 10, "chores": {"n1": "setup"}, "withheld": true}'
    recovered = unfinished_request_from_row(row)
    assert astuple(recovered) == astuple(request)
    assert recovered.terms.prefer is Prefer.LARGEST


def test_usage_leaves_out_what_is_old_free_or_paid_for_by_a_reservation(home):
    def ended(id, at, **terms):
        request = Request(id, f"u{id}", 0, Terms(**terms), 60, Size(), state=State.FAILED)
        request.current, request.usage = Attempt(ENDED, ended=at), Usage(cpu_seconds=10 * id)
        return request

    requests = [ended(1, 99), ended(2, 300), ended(3, 200, kind=Kind.RESERVATION)]
    requests += [ended(4, 200, inside=3), ended(5, 200, background=True)]
    store = Writer(writable(home))
    store.commit(Decisions(changed={request.id: request for request in requests}), [], 6, 0)
    assert list(store.usage(since=100)) == [Charge("u3", 30, 200), Charge("u2", 20, 300)]


def test_a_store_of_a_newer_format_is_refused(home):
    with writable(home).writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '999'")
    for use in (writable, lambda home: Reader(Database.for_reading(home, "planning")).next_id()):
        with pytest.raises(CcsError, match=r"format 999.*Upgrade ccs"):
            use(home)


def test_a_file_that_is_no_store_is_named_and_left_alone(new_home):
    home = new_home()
    path = home.state / "planning.sqlite"
    path.write_text("not a database" * 100)
    with pytest.raises(CcsError, match=r"planning\.sqlite: file is not a database"):
        writable(home)
    assert path.read_text() == "not a database" * 100
