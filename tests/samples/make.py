"""`python -m tests.samples.make` writes the sample of this version. It needs root.

Run it before a release. The samples of earlier releases are never changed.
"""

import hashlib
import json
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
import zipfile
from contextlib import closing
from pathlib import Path

import psutil

import ccs
from ccs.agent.spool import AttemptDirectory
from ccs.model.time import YEAR
from tests.harness import wait_for
from tests.samples import life, sample

PLACE = Path("/tmp/ccs-sample")
"""Paths are stored, so they must not be those of whoever makes it."""
HOME, WORK, KEPT = PLACE / "home", PLACE / "work", PLACE / "kept"
PYTHON = PLACE / "venv" / "bin" / "python"


def command(*words: object, home: Path = HOME) -> None:
    line, environment = [PYTHON, "-m", "ccs", *map(str, words)], {"CCS_HOME": str(home)}
    subprocess.run(line, env=os.environ | environment, stdout=subprocess.DEVNULL, check=True)


def live() -> None:
    (config := KEPT / "config" / "island.toml").write_text(life.CONFIG)
    (script := config.with_name("nothing.sh")).write_text("#!/bin/sh\n")
    script.chmod(0o755)
    command("up", "--config", config)
    with ccs.Client(patient=True) as client:
        token = life.grant(client)
        life.finish_some(client)
        life.run_campaigns(client)
        life.plan_some(client)
        spooled = life.start_two(client)
        command("down", "--keep")
        _make_lasting(token)
        command("up")
        seen = {"shown": sample.shown(client, client), "spooled": spooled, "at": int(time.time())}
    command("down", "--keep")
    for name, contents in (("seen", seen), ("vocabulary", sample.vocabulary())):
        (KEPT / f"{name}.json").write_text(json.dumps(contents) + "\n")

    attempts = HOME / "spool" / "here" / "attempts"
    _kill_with_its_shepherd("lost")
    (WORK / "gate").touch()
    wait_for(AttemptDirectory.of(attempts, spooled["ends"], 1, "").load_result)


def _make_lasting(token: int) -> None:
    with closing(sqlite3.connect(HOME / "state" / "access.sqlite")) as access, access:
        access.execute("UPDATE tokens SET expires = expires + ?", [100 * YEAR])
        digest = hashlib.sha256(sample.TOKEN.encode()).hexdigest()
        access.execute("UPDATE tokens SET digest = ? WHERE id = ?", [digest, token])


def _kill_with_its_shepherd(name: str) -> None:
    for job in psutil.process_iter(["cmdline", "cwd"]):
        if job.info["cwd"] == str(WORK) and job.info["cmdline"] == ["sh", "-c", life.GATED, name]:
            job.parent().kill()
            job.kill()
            return


def keep_a_backup() -> None:
    """Its databases are those of the home, and so are not kept twice."""
    command("admin", "backup", PLACE / "backup.zip")
    with zipfile.ZipFile(PLACE / "backup.zip") as backup:
        others = [name for name in backup.namelist() if not name.endswith(".sqlite")]
        backup.extractall(KEPT / "backup", others)


def keep_a_head() -> None:
    """What a cluster's head has beyond that, except for its private keys."""
    home = PLACE / "head"
    command("admin", "init", "--name", "lab", "--address", "127.0.0.1", "--port", 0, home=home)
    command("down", home=home)
    shutil.copytree(home / "state", KEPT / "head", ignore=_all_but("charter.json", "view.json"))


def _all_but(*names: str):
    return lambda directory, found: set(found).difference(names)


def make(target: Path, private: list[str]) -> None:
    socket.sethostname("head")
    for directory in (WORK, KEPT / "config"):
        directory.mkdir(parents=True)
    os.chdir(WORK)
    try:
        live()
        keep_a_backup()
        keep_a_head()
    finally:
        command("down", "--keep")
    shutil.rmtree(HOME / "logs")
    for padding in ("reserve", "cancels", "campaign-cancels"):
        (HOME / "state" / padding).unlink()
    (HOME / "state" / "host").unlink()
    (HOME / "spool" / "here" / "boot").write_text("an earlier one")
    HOME.rename(KEPT / "home")
    for file in filter(Path.is_file, KEPT.rglob("*")):
        for text in (*private, "PRIVATE KEY"):
            assert text.encode() not in file.read_bytes(), f"{file} has {text}."
    shutil.rmtree(target, ignore_errors=True)
    sample.store(KEPT, target)
    print(f"Wrote {target}.")


def main() -> None:
    """It starts itself again, with a host name, a Python and an environment that tell nothing."""
    checkout = Path(__file__).resolve().parents[2]
    PLACE.mkdir()
    try:
        (PLACE / "venv").symlink_to(sys.prefix)
        environment = {"PATH": os.defpath, "HOME": str(PLACE), "CCS_HOME": str(HOME)}
        again = [PYTHON, "-m", "tests.samples.make", str(checkout), sys.prefix]
        done = subprocess.run(["unshare", "--uts", *again], env=environment, cwd=checkout)
    finally:
        shutil.rmtree(PLACE)
    sys.exit(done.returncode)


if __name__ == "__main__":
    if sys.executable == str(PYTHON):
        make(sample.SAMPLES / ccs.__version__, private=sys.argv[1:])
    else:
        main()
