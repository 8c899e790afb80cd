import shutil
import stat
import threading
import zipfile

import pytest
from sqlalchemy import insert, select

from ccs.admin.backups import back_up, bring_back
from ccs.config.home import Home
from ccs.engine.events import Cancel, Drain
from ccs.model.errors import CcsError, InvalidInput, Refused
from ccs.model.terms import Array
from ccs.store import migrations, tables
from ccs.store.backends import backend_of
from ccs.store.database import Database
from ccs.store.deferred_cancels import deferred_cancels
from ccs.store.lease import Lease, epoch_of
from ccs.store.reader import Reader
from ccs.store.rows import progress_from_json
from tests.store.stored import StoredRig


def config_for(tmp_path, url):
    head = f'[head]\ndatabase = "{url}"\n' if url else ""
    (config := tmp_path / "new.toml").write_text(f'name = "lab"\n{head}')
    return config


def dump(home, *names):
    database = Database.for_reading(home, "planning")
    return [sorted(database.rows(select(tables.metadata.tables[name]))) for name in names]


@pytest.mark.parametrize("target", ["sqlite", "postgres"])
def test_a_backup_comes_back_on_either_kind_of_database(
    home, url, target, new_home, tmp_path, request
):
    rig = StoredRig(home)
    rig.finish(rig.submit(name="né"), exit_code=3)
    rig.submit(tasks=4, time=100)
    rig.submit(array=Array((1, 2)))
    rig.reserve(at=500, time=10)
    notice = {"channel": "mail", "about": 1, "occasion": "end", "body": "{}", "made": 0}
    with rig.writable.writing() as connection:
        connection.execute(insert(tables.notices).values(number=0, **notice))
    for name in set(migrations.names()) - {"planning"}:
        Database.for_writing(home, name).close()
    home.keys.mkdir()
    (home.keys / "authority.key").write_text("secret")
    saved = back_up(home, tmp_path)
    assert stat.S_IMODE(saved.file.stat().st_mode) == 0o600
    assert saved.databases == migrations.names()

    new_url = request.getfixturevalue("new_url")() if target == "postgres" else None
    new = new_home(new_url, "new")
    outcome = bring_back(new, saved.file, config_for(tmp_path, new_url)).outcome

    same = ("submissions", "attempts", "nodes", "notices")
    assert dump(new, *same) == dump(home, *same)
    store = Reader(Database.for_reading(new, "planning"))
    assert store.request(1) == rig.writer.request(1)
    states = [row.state for row in store.requests()]
    assert states == ["failed", "running", "held", "held", "planned"]
    assert (outcome.held, outcome.running) == ([3], [2])
    assert progress_from_json(store.request(2).progress).doubtful == 1
    assert store.next_id() == outcome.next_id > 1_000_000
    assert epoch_of(new) > epoch_of(home)
    key = new.keys / "authority.key"
    assert (key.read_text(), stat.S_IMODE(key.stat().st_mode)) == ("secret", 0o600)
    with Database.for_writing(new, "planning").writing() as connection:  # Its key is a new one.
        connection.execute(insert(tables.notices).values(number=1, **notice))


def test_a_backup_under_load_holds_one_committed_state(home, tmp_path):
    rig, done = StoredRig(home), threading.Event()

    def submit():
        while not done.is_set():
            rig.submit(hold=True)

    (load := threading.Thread(target=submit)).start()
    try:
        saved = back_up(home, tmp_path / "backup.zip")
    finally:
        done.set()
        load.join()
    with zipfile.ZipFile(saved.file) as archive:
        archive.extract("planning.sqlite", tmp_path / "copy" / "state")
    copy = Home(tmp_path / "copy")
    copy.save_island(rig.island)
    counters, submitted, requests, events = dump(
        copy, "counters", "submissions", "requests", "events"
    )
    assert dict(counters)["id"] - 1 == len(submitted) == len(requests)
    assert dict(counters)["sequence"] - 1 == len(events)


def test_an_island_that_is_there_is_only_set_aside_and_its_ids_stay_used(home, url, tmp_path):
    rig, config = StoredRig(home), config_for(tmp_path, url)
    rig.submit(hold=True)
    file = back_up(home, tmp_path).file
    rig.submit(hold=True)
    rig.writable.close()
    if url:
        Lease(home, url, "lab").renew(0)
    with pytest.raises(Refused, match="--replace"):
        bring_back(home, file, config)
    with pytest.raises(InvalidInput, match="at least 3"):
        bring_back(home, file, config, replace=True, next_id=2)
    suffix = bring_back(home, file, config, replace=True, next_id=3).outcome.set_aside

    assert [len(rows) for rows in dump(home, "requests")] == [1]
    kept = Database(backend_of(home, f"planning_{suffix}"), "planning", writable=False)
    assert len(Reader(kept).requests()) == 2


@pytest.mark.parametrize("name", migrations.names())
def test_a_backup_of_a_newer_format_changes_nothing(new_home, tmp_path, name):
    home, new = new_home(), new_home(None, "new")
    Database.for_writing(home, "planning").close()
    with Database.for_writing(home, name).writing() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '999'")
    file, before = back_up(home, tmp_path).file, sorted(new.state.iterdir())
    with pytest.raises(InvalidInput, match="from a newer ccs"):
        bring_back(new, file)
    assert sorted(new.state.iterdir()) == before


def test_a_log_that_was_left_behind_is_not_applied_to_the_restored_file(new_home, tmp_path):
    rig = StoredRig(home := new_home())
    rig.submit(hold=True)
    file = back_up(home, tmp_path).file
    rig.submit(hold=True)
    new = new_home(None, "new")
    shutil.copy(f"{home.database}-wal", new.state)
    bring_back(new, file, replace=True)
    assert [len(rows) for rows in dump(new, "requests")] == [1]


@pytest.mark.parametrize("damage", ["cut", "flipped", "other"])
def test_a_damaged_backup_changes_nothing(new_home, tmp_path, damage):
    home = new_home()
    StoredRig(home).submit()
    file = back_up(home, tmp_path).file
    data, before = file.read_bytes(), sorted(home.state.iterdir())
    flipped = data[:600] + bytes(byte ^ 1 for byte in data[600:620]) + data[620:]
    file.write_bytes({"cut": data[:-100], "flipped": flipped, "other": b"text"}[damage])
    with pytest.raises(InvalidInput, match="is damaged"):
        bring_back(home, file, replace=True)
    assert sorted(home.state.iterdir()) == before


def test_a_backup_overwrites_nothing_and_leaves_no_half(new_home, tmp_path):
    home = new_home()
    (taken := tmp_path / "taken").write_text("mine")
    with pytest.raises(InvalidInput, match="exists"):
        back_up(home, taken)
    home.database.write_text("no database" * 100)
    with pytest.raises(CcsError, match="not a database"):
        back_up(home, tmp_path)
    assert sorted(tmp_path.iterdir()) == [home.path, taken]


def test_what_the_replaced_store_has_seen_since_is_not_undone(new_home, tmp_path):
    rig = StoredRig(home := new_home())
    running, cancelled, waiting = (rig.submit(tasks=4, time=100) for _ in range(3))
    file = back_up(home, tmp_path).file
    rig.cycle(Cancel(cancelled.id))
    rig.cycle(Drain(("n1",), "disk errors"))
    rig.writable.close()
    outcome = bring_back(home, file, config_for(tmp_path, None), replace=True, hold=False).outcome
    assert (outcome.running, outcome.held) == ([running.id], [])
    assert deferred_cancels(home, rig.island).pending.keys() == {cancelled.id}
    store = Reader(Database.for_reading(home, "planning"))
    assert store.request(waiting.id).state == "planned"
    assert store.nodes(rig.island)["n1"].drained == "disk errors"
