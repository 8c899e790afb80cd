"""seff, sstat, sprio, sreport and sbcast."""

import getpass
import os
import sys

import pytest

from tests.harness import wait_for

pytestmark = pytest.mark.slow

HOLD_MEMORY = """
import os, time
kept = b"x" * 200 * 2**20
while not os.path.exists("enough"):
    time.sleep(0.05)
"""


def facts(text):
    return dict(line.split(": ", 1) for line in text.splitlines() if ": " in line)


def test_sstat_and_seff_tell_what_a_job_uses_and_has_used(shell):
    client, command = shell.island.client(), [sys.executable, "-c", HOLD_MEMORY]
    id = client.submit(command, cpus=2, mem="1G", time="5m", chdir=shell.workdir).id
    client.wait(id, start=True)

    def kib_now():
        row = shell.out("sstat", "-nPj", f"{id}.batch", "-o", "jobid,averss").split("|")
        assert row[0] == f"{id}.batch"
        return int(row[1].removesuffix("K") or 0)

    wait_for(lambda: kib_now() >= 200 * 1024, 60)
    assert "MaxRSS" in shell.out("sstat", id)
    running = facts(shell.out("seff", id))
    assert running["State"] == "RUNNING"
    assert float(running["Memory Utilized"].removesuffix(" MB")) >= 200

    (shell.workdir / "enough").touch()
    peak, ended = client.wait(id).peak_memory_mib, facts(shell.out("seff", id))
    assert (ended["State"], ended["Cores per node"]) == ("COMPLETED (exit code 0)", "2")
    assert ended["Memory Efficiency"] == f"{peak / 1024:.2%} of 1.00 GB"
    assert "no steps running" in shell.run("sstat", "-j", id).stderr


def test_sprio_lists_the_waiting_jobs_as_they_will_start(shell):
    client = shell.island.client()
    late, soon = (client.submit(["true"], not_before=it, time="1m").id for it in ("+2h", "+1h"))
    held = client.submit(["true"], hold=True).id
    assert shell.out("sprio", "-ho", "%i").split() == [str(soon), str(late)]
    assert shell.out("sprio", "-hnl", "-Si").split()[:3] == [str(late), "main", getpass.getuser()]
    assert "not available for jobs in the PENDING state" in shell.out("seff", held)


def test_sreport_adds_up_the_accounts_and_their_users(shell):
    client, me = shell.island.client(), getpass.getuser()
    client.access.set_account("science")
    client.access.set_account("physics", parent="science")
    job = client.submit(["sleep", "600"], account="physics", cpus=2, gpus=1, time="5m")
    wait_for(lambda: client.get(job).gpu_seconds)
    client.cancel(job)
    job = client.wait(job)
    asked = ("-t", "sec", "start=now-1hour", "end=now+1hour", "accounts=science")
    said = shell.out("sreport", "-P", "cluster", "accountutil", *asked, "format=ac,login,used")
    assert said.splitlines()[1].endswith("(7200 secs)")
    assert said.splitlines()[4:] == [
        "Account|Login|Used",
        f"physics||{job.cpu_seconds}",
        f"physics|{me}|{job.cpu_seconds}",
        f"science||{job.cpu_seconds}",
    ]
    top = shell.out("sreport", "-nP", "user", "top", "group", "-Tgres/gpu", *asked).split("|")
    assert top[:2] + top[3:] == ["lab", me, "physics", "gres/gpu", str(job.gpu_seconds), "0"]
    long_ago = ("start=1/1/20", "end=1/2/20")
    assert shell.out("sreport", "-nP", "cluster", "util", *long_ago) == "lab|0|||||"


def test_sbcast_copies_a_file_whole_and_replaces_none_unasked(shell):
    source, copy = shell.workdir / "a file", shell.workdir / "to" / "a file"
    copy.parent.mkdir()
    source.write_bytes(os.urandom(1_000_000))
    source.chmod(0o750)
    os.utime(source, (1e9, 1e9))
    id = shell.submit("-N2", "--wrap", "sbcast -p 'a file' to && touch sent && sleep 600")
    wait_for((shell.workdir / "sent").exists, 60)
    assert copy.read_bytes() == source.read_bytes()
    assert (copy.stat().st_mode & 0o777, copy.stat().st_mtime) == (0o750, 1e9)

    lost = shell.run("sbcast", "-j", id, source, "missing/file", check=False)
    assert (lost.returncode, lost.stderr.count("No such file")) == (1, 2)
    source.write_text("new")
    refused = shell.run("sbcast", "-j", id, source, copy, check=False)
    assert (refused.returncode, refused.stderr.count("File exists. --force")) == (1, 2)
    shell.run("sbcast", "-fj", id, source, copy)
    assert (copy.read_text(), list(copy.parent.iterdir())) == ("new", [copy])


def test_a_mistake_gets_a_way_out(shell):
    for command, said in {
        "seff 99999": "Invalid job id specified",
        "sstat -j 1 -o Colour": "`sstat -e` lists them",
        "sprio -w": "ccs why",
        "sreport job sizes": "cluster AccountUtilizationByUser",
        "sreport user top start=now": "add end=now",
        "sbcast a b": "--jobid",
    }.items():
        result = shell.run(*command.split(), check=False)
        assert (result.returncode, result.stdout) == (1, "")
        assert said in result.stderr
