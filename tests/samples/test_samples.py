"""This version opens what each release has left."""

import json
import re
import sqlite3
import zipfile
from contextlib import closing
from unittest.mock import ANY

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, func, select

import ccs
from ccs.admin.backups import bring_back
from ccs.campaigns.service import tables as campaign_tables
from ccs.config.cluster_config import ClusterConfig
from ccs.config.home import Home
from ccs.model.history import EventKind
from ccs.model.states import State
from ccs.store import migrations, tables
from ccs.store.access import tables as access_tables
from ccs.store.database import Database
from ccs.store.reader import UNFINISHED, Reader
from ccs.store.rows import unfinished_request_from_row
from tests.engine.rig import Rig
from tests.samples import sample
from tests.store.conftest import postgres, url  # noqa: F401

RELEASES = sorted(
    (file.parent for file in sample.SAMPLES.glob("*/seen.json")),
    key=lambda release: [int(number) for number in re.findall(r"\d+", release.name)],
)
TABLES = {"planning": tables, "access": access_tables, "campaigns": campaign_tables}
PASSING = {
    *("state", "reason", "start", "end", "promised_start", "expected_start", "expected_end"),
    *("expected_range", "nodes", "node_count", "cpus", "memory_mib", "gpus", "attempt"),
    *("time_limit", "extended", "used", "lapses", "cpu_seconds", "gpu_seconds"),
}
"""What time changes of an unfinished request."""


@pytest.fixture(params=RELEASES, ids=lambda release: release.name)
def release(request):
    return request.param


@pytest.fixture
def seen(release):
    return json.loads((release / "seen.json").read_text())


def opened(release, home):
    home.prepare()
    sample.load(release / "home", home.path)
    return home


def config_of(release, directory, more=""):
    sample.load(release / "config", directory)
    with (config := directory / "island.toml").open("a") as file:
        file.write(more)
    return config


def row_counts(home):
    counts = {}
    for name in migrations.names():
        with closing(Database.for_writing(home, name)) as database, database.reading() as sql:
            (found := MetaData()).reflect(sql)
            for table in found.sorted_tables:
                counts[name, table.name] = sql.scalar(select(func.count()).select_from(table))
    return counts


def cut_to(then, now):
    """`now`, without what a later version has added."""
    if isinstance(then, dict) and isinstance(now, dict):
        return {key: cut_to(value, now.get(key)) for key, value in then.items()}
    if isinstance(then, list) and isinstance(now, list):
        return list(map(cut_to, then, now))
    return now


def test_what_an_older_ccs_could_not_read_has_a_new_format():
    then, now = json.loads((RELEASES[-1] / "vocabulary.json").read_text()), sample.vocabulary()
    if then["formats"]["planning"] == now["formats"]["planning"]:
        assert now | {"formats": then["formats"]} == then, "Add a migration, even an empty one."


def test_the_sample_has_every_term_and_state(release):
    words = json.loads((release / "vocabulary.json").read_text())
    dump = (release / "home" / "state" / "planning.sqlite.sql").read_text(encoding="utf-8")
    terms = [*words["Terms"], *words["Range"], *(words.get("Demand") or words["ResourceRequest"])]
    assert [term for term in terms if f'"{term}": ' not in dump] == []
    assert [state for state in words["State"] if f"'{state}'" not in dump] == []


def test_each_database_is_brought_to_the_tables_of_today(release, tmp_path):
    home = opened(release, Home(tmp_path))
    for name in migrations.names():
        with closing(Database.for_writing(home, name)) as database, database.reading() as sql:
            assert compare_metadata(MigrationContext.configure(sql), TABLES[name].metadata) == []


def test_all_promises_stand_at_the_time_of_the_sample(release, seen, tmp_path):
    home = opened(release, Home(tmp_path))
    store, rig = Reader(Database.for_writing(home, "planning")), Rig(home.island())
    rows = store.requests(states=UNFINISHED)
    rig.store = {row.id: unfinished_request_from_row(row) for row in rows}
    rig.nodes, rig.now, rig.engine.next_id = store.nodes(rig.island), seen["at"], store.next_id()
    rig.restart()
    assert [note for note in rig.notes if note.what is EventKind.PROMISE_BROKEN] == []
    promised = {row.id: (row.state, row.promise) for row in rows if row.promise}
    assert len(promised) > 10
    assert {id: (rig.store[id].shown_state, rig.store[id].promise) for id in promised} == promised


def test_a_heads_files_are_read(release, tmp_path):
    sample.load(release / "head", (home := Home(tmp_path)).state)
    assert [(host.name, host.is_head) for host in ClusterConfig.load(home).members] == [
        ("head", True)
    ]
    assert home.view().head.addresses == ("127.0.0.1",)


def test_the_backup_is_restored(release, url, tmp_path):  # noqa: F811
    old, new, file = opened(release, Home(tmp_path / "old")), Home(tmp_path / "new"), tmp_path / "b"
    with zipfile.ZipFile(file, "w") as backup:
        for path in (*old.state.glob("*.sqlite"), *(release / "backup").iterdir()):
            backup.write(path, path.name)
    config = config_of(release, tmp_path, f'[head]\ndatabase = "{url}"\n' if url else "")
    outcome = bring_back(new, file, config, hold=False).outcome
    assert len(outcome.running) >= 3
    assert row_counts(new) == row_counts(old)


@pytest.mark.slow
def test_an_island_comes_up_on_it_and_shows_the_same(release, seen, start_island):
    island = start_island(up=False)
    opened(release, island.home)
    island.ccs("up", "--config", config_of(release, island.workdir))
    with ccs.Client(home=island.home.path, token=sample.TOKEN) as user:
        ends, lost = (user.wait(seen["spooled"][name], timeout=60) for name in ("ends", "lost"))
        then, now = seen["shown"], sample.shown(user, island.client())
        new = user.submit(["true"], hold=True)
        first = user.submit(["true"], key="once")

    assert (ends.exit_code, ends.attempt, lost.failure) == (5, 1, "node-lost")
    assert "Traceback" not in island.logs()
    assert new.id > max(map(int, then["stories"]))
    assert first.repeated
    for story in then["stories"].values():
        if not State((record := story["record"])["state"]).is_final:
            story["record"] = {key: record[key] for key in record.keys() - PASSING}
    for budget in then["accounts"]["lab"]["cpu"], then["accounts"]["lab"]["gpu"]:
        budget |= dict.fromkeys(budget.keys() - {"limit_hours"}, ANY)
    then["nodes"] = {"w5": {"reason": then["nodes"]["w5"]["reason"]}}
    assert cut_to(then, now) == then
    for id, story in then["stories"].items():
        assert len(now["stories"][id]["history"]) >= len(story["history"])


@pytest.mark.slow
@pytest.mark.parametrize("name", migrations.names())
def test_ccs_up_refuses_a_newer_format_and_changes_nothing(start_island, name):
    island = start_island(up=False)
    file = opened(RELEASES[-1], island.home).state / f"{name}.sqlite"
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("UPDATE alembic_version SET version_num = '999'")
        before = list(database.iterdump())
    refusal = island.ccs("up", "--config", config_of(RELEASES[-1], island.workdir), check=False)
    assert re.search(f"{name}.sqlite has format 999.*Upgrade ccs", refusal.stderr)
    assert (refusal.returncode, island.pids()) == (1, {})
    with closing(sqlite3.connect(file)) as database:
        assert list(database.iterdump()) == before
