"""Scripts, names and bytes as they come, through a live island and back out."""

import gzip
import json
import os
import subprocess

import pytest

from ccs.rpc import audit
from tests.compat.conftest import Shell
from tests.harness import CCS, FOUR_NODES, wait_for
from tests.web.site import Site

NAME = "a b'c\"|\x1b[31m\x9b\n<i>Ж名\u202e%j"
LATIN = b"caf\xe9 \xff"
SCRIPT = '#CCS --time 7m\necho "é $1"\n'
IN_ASCII = {"LC_ALL": "C", "PYTHONUTF8": "0"}


@pytest.fixture(scope="module")
def shell(start_module_island):
    return Shell(start_module_island(FOUR_NODES.replace("n[1-4]", "n1")))


def call(shell, *words, cwd=None, env=None, input=b"", status=0):
    """Its stdout and stderr, as bytes."""
    done = subprocess.run(
        [CCS if word == "ccs" else word for word in words],
        input=input,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        cwd=cwd or shell.workdir,
        env={key: value for key, value in (shell.env | (env or {})).items() if value},
        timeout=150,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


def output(shell, job):
    client = shell.island.client()
    assert client.wait(job, 120).state == "completed"
    return b"".join(client.output(job))


@pytest.mark.parametrize(
    "script",
    [
        f"#!/bin/sh\n{SCRIPT}".replace("\n", "\r\n").encode("utf-8-sig"),
        SCRIPT.replace("\n", "\r\n").encode("utf-16"),
    ],
    ids=["CRLF and BOM", "UTF-16 and no shebang"],
)
def test_a_script_from_windows_runs(shell, script):
    (shell.workdir / "my job.sh").write_bytes(script)
    job = shell.island.json("submit", "my job.sh", "x y")
    assert (job["name"], job["time_limit"]) == ("my job.sh", 420)
    assert output(shell, job["id"]) == "é x y\n".encode()


def test_sbatch_takes_such_a_script_from_stdin_too_and_leaves_the_c_locale_alone(shell):
    script = "\ufeff#!/bin/sh\r\n#SBATCH -J ok\r\necho $SLURM_JOB_NAME ${LC_CTYPE-unset}\r\n"
    plain = {"LANG": "C", "LC_ALL": "", "LC_CTYPE": ""}
    job = call(shell, "sbatch", "--parsable", input=script.encode(), env=plain)
    assert output(shell, int(job)) == b"ok unset\n"


@pytest.mark.parametrize(
    "how", [("ccs", "run", "--"), pytest.param(("srun", "-Q"), marks=pytest.mark.slow)]
)
def test_bytes_that_are_not_utf8_reach_the_job_as_they_are(shell, how):
    directory = shell.workdir / os.fsdecode(LATIN)
    directory.mkdir(exist_ok=True)
    command = ("sh", "-c", 'echo "<$1|$ODD|${PWD##*/}>"', "sh", LATIN)
    said = call(shell, *how, *command, cwd=directory, env={"ODD": os.fsdecode(LATIN)})
    assert b"<%s|%s|%s>\n" % (LATIN, LATIN, LATIN) in said


def test_a_path_that_is_not_utf8_reaches_the_audit_trail(shell):
    audit.report(shell.island.home, "ada", "backup", os.fsdecode(LATIN))
    wait_for(lambda: not any((shell.island.home.state / "audit").iterdir()))
    assert b"caf? ?" in call(shell, "ccs", "admin", "audit")


@pytest.fixture(scope="module")
def odd_job(shell):
    """It waits for an hour, with odd text wherever a user can put some."""
    directory = shell.workdir / os.fsdecode(NAME.encode() + LATIN)
    directory.mkdir()
    words = ("--name", NAME, "--label", f"comment={NAME}", "--not-before", "+1h", "-o", NAME)
    said = call(shell, "ccs", "submit", "--json", *words, "--", "echo", NAME, LATIN, cwd=directory)
    assert json.loads(said)["name"] == NAME
    return str(json.loads(said)["id"])


@pytest.mark.parametrize("env", [{}, pytest.param(IN_ASCII, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "line",
    [
        "ccs show ID",
        "scontrol show job ID",
        *(
            pytest.param(line, marks=pytest.mark.slow)
            for line in ("ccs ls", "ccs why ID", "ccs plan", "squeue -o %all", "sacct -Po ALL")
        ),
    ],
)
def test_a_name_steers_no_terminal_and_forges_no_line(shell, odd_job, line, env):
    said = call(shell, *line.replace("ID", odd_job).split(), env=env).decode()
    assert "a b" in said
    assert said.replace("\n", "").isprintable()
    assert "\n<i>" not in said
    assert "\\udc" not in said


@pytest.mark.slow
def test_a_name_stays_text_in_the_pages(shell, odd_job):
    site = Site(shell.island)
    try:
        for path in ("/requests", f"/requests/{odd_job}"):
            page = site.get(path).text
            assert "&lt;i&gt;Ж名" in page
            assert "<i>Ж" not in page
        assert "Ж名" in str(json.loads(gzip.decompress(site.get("/plan.json").body)))
    finally:
        site.stop()
