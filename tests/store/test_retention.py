import pytest
from sqlalchemy import func, select

from ccs.engine.events import Cancel
from ccs.model.terms import Array
from ccs.model.time import FOREVER
from ccs.store import retention, tables
from ccs.store.reader import Reader
from tests.store.stored import StoredRig


@pytest.fixture
def rig(home, monkeypatch):
    monkeypatch.setattr(retention, "_AT_ONCE", 2)
    return StoredRig(home, cpus=8)


def purge(rig, before, through=FOREVER):
    retention.purge(rig.writable, rig.readable, before, through)
    return [row.id for row in Reader(rig.readable).requests()]


def test_what_is_old_goes_and_an_array_only_as_a_whole(rig):
    old, recent, running = (rig.submit(time=1000) for _ in range(3))
    elements = rig.submit(time=1000, array=Array((1, 2, 3)))
    for job in (old, *elements[:2]):
        rig.finish(job, at=10)
    rig.finish(recent, at=20)
    assert purge(rig, before=20) == [2, 3, 5, 6, 7]
    rig.finish(elements[2], at=30)
    assert purge(rig, before=30) == [3, 5, 6, 7]
    assert purge(rig, before=31) == [3]
    assert rig.writer.command(running.id)
    first = rig.writer.history(running.id, 99)[0].sequence
    assert [rig.writer.sequence_after(0, n) for n in (1, 99)] == [first, len(rig.notes)]

    rig.finish(running)
    assert purge(rig, before=31) == []
    for table in (tables.events, tables.attempts, tables.submissions):
        assert rig.readable.rows(select(func.count()).select_from(table)) == [(0,)]
    assert rig.writer.next_id() == 8


def test_nothing_goes_before_its_usage_is_booked(rig):
    rig.cycle(Cancel(rig.submit(hold=True).id))
    booked = rig.writer.last_sequence()
    rig.finish(rig.submit())
    assert purge(rig, before=99, through=booked - 1) == [1, 2]
    assert purge(rig, before=99, through=booked) == [2]


def test_a_purged_job_is_not_taken_for_a_success(rig):
    rig.finish(rig.submit(), exit_code=1)
    rig.finish(rig.submit(), at=10)
    purge(rig, before=5)
    assert rig.writer.failed([1, 2, 3]) == {1}
