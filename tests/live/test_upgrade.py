"""A second installation, whose files are replaced under its daemons as pip would."""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from sqlalchemy import text

import ccs
from ccs.store import migrations
from ccs.store.backends import backend_of
from ccs.store.formats import looking_into
from tests.harness import FOUR_NODES, wait_for

pytestmark = pytest.mark.slow

MIGRATION = """
from alembic import op
from sqlalchemy import Column, Text

revision, down_revision = "{new}", "{old}"

def upgrade():
    with op.batch_alter_table("requests") as requests:
        requests.add_column(Column("colour", Text, nullable=False, server_default="red"))
"""


def install(venv):
    """Returns the package's directory. Its dependencies are those of this Python."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": venv}))
    (packages / "others.pth").write_text("\n".join(p for p in sys.path if p.endswith("-packages")))
    shutil.rmtree(packages / "ccs", ignore_errors=True)
    return shutil.copytree(Path(ccs.__file__).parent, packages / "ccs")


def make_newer(package):
    old = migrations.newest("planning")
    script = package / "store" / "migrations" / "planning" / f"r{old + 1}_colour.py"
    script.write_text(MIGRATION.format(old=old, new=old + 1))
    for file in (package / "rpc" / "handshake.py", package / "agent" / "spool.py"):
        code, count = re.subn(r"(?m)^(VERSION\b.* = \d+)", r"\1 + 1", file.read_text())
        assert count == 1
        file.write_text(code)


def test_jobs_run_on_through_an_upgrade(start_island, tmp_path):
    island = start_island(up=False)
    island.config.write_text(FOUR_NODES.replace("n[1-4]", "n[1-2]"))

    def installed(*words):
        command = [tmp_path / "bin" / "python", "-P", "-m", "ccs", *map(str, words)]
        return subprocess.check_output(command, env=island.env, cwd=island.workdir, text=True)

    install(tmp_path)
    installed("up", "--config", island.config)
    client, work = island.client(), island.workdir
    script = "echo $0 >> marks; until [ -e gate$0 ]; do sleep 0.1; done; exit $0"
    ids = [client.submit(["sh", "-c", script, code], chdir=work, nodes=1).id for code in "340"]
    wait_for(lambda: (work / "marks").exists() and len((work / "marks").read_text()) == 4)
    promise = client.get(ids[2]).promised_start

    make_newer(install(tmp_path))
    saved = json.loads(installed("admin", "backup", "--json", tmp_path))["file"]
    installed("restart")
    assert [client.get(id).state for id in ids] == ["running", "running", "planned"]
    assert client.get(ids[2]).promised_start == promise
    for code in "340":
        (work / f"gate{code}").touch()
    island.ccs("wait", *ids, check=False)
    assert [(client.get(id).exit_code, client.get(id).attempt) for id in ids] == [
        (3, 1),
        (4, 1),
        (0, 1),
    ]
    assert sorted((work / "marks").read_text().split()) == ["0", "3", "4"]
    with looking_into(backend_of(island.home, "planning")) as store:
        assert store.execute(text("SELECT DISTINCT colour FROM requests")).all() == [("red",)]

    # The way back: the old version refuses the new store, and takes the backup.
    installed("down")
    assert "restore a backup" in island.ccs("up", check=False).stderr
    island.ccs("admin", "restore", "--replace", saved)
    island.ccs("up")
    assert client.get(ids[2]).state == "held"
