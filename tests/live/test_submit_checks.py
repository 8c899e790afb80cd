"""What would go wrong hours later is said at submit."""

import json
import os
import subprocess
import tempfile

import pytest

from ccs import Client, InvalidInput, Refused, State
from tests.cluster.loopback import Loopback
from tests.compat.conftest import TWO_NODES, Shell
from tests.harness import as_user, wait_for


@pytest.fixture(scope="module")
def shell(start_module_island):
    shell = Shell(start_module_island(TWO_NODES))
    (shell.workdir / "plain").touch()
    return shell


@pytest.fixture
def client(shell, monkeypatch):
    monkeypatch.chdir(shell.workdir)
    return shell.island.client()


@pytest.mark.parametrize(
    ("option", "pattern"), [("-o", "a/out"), ("-e", "b/%j.err"), ("-o", "c/%j/out")]
)
def test_a_missing_log_directory_is_named_and_made(shell, client, option, pattern):
    told = shell.run("sbatch", "--parsable", option, pattern, "--wrap", "echo hi; echo hi >&2")
    assert f"{os.path.dirname(pattern)} is made when the job starts" in told.stderr
    job = client.wait(int(told.stdout))
    assert job.state is State.COMPLETED
    assert "hi\n" in (shell.workdir / pattern.replace("%j", str(job.id))).read_text()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"chdir": "gone"}, "gone does not exist"),
        ({"chdir": "plain"}, "plain cannot be entered"),
        ({"input": "gone"}, "input .*gone does not exist"),
        ({"input": "in.%a", "array": "3"}, r"in\.3 does not exist"),
        ({"output": "plain/%j/out"}, "cannot be written. Name another file with --output"),
        ({"error": "."}, "is a directory. Name another file with --error"),
    ],
)
def test_files_that_cannot_be_opened_are_refused(client, options, cause):
    before = client.list(all=True)
    with pytest.raises(InvalidInput, match=cause):
        client.submit(["true"], **options)
    (outcome,) = client.submit_many([{"command": ["true"], **options}])
    assert isinstance(outcome, InvalidInput)
    assert len(client.list(all=True)) == len(before)


def test_an_earlier_job_may_still_make_a_file(client):
    first = client.submit(["sh", "-c", "mkdir made; echo data >made/in"], hold=True)
    second = client.submit(["cat"], chdir="made", input="in", after=first)
    assert "made does not exist. The job fails if" in second.warnings[0]
    client.release(first)
    assert b"".join(client.output(client.wait(second))) == b"data\n"


def test_a_missing_program_is_named(client):
    def warnings(*command, **options):
        return " ".join(client.submit(command, hold=True, **options).warnings)

    assert "no program pyhton here" in warnings("pyhton")
    assert "no program ./plain here" in warnings("./plain")
    assert "no program pyhton here" in warnings(script=b"#!/usr/bin/env pyhton\n")
    assert "no program /no/bash here" in warnings(script=b"#!/no/bash -l\n")
    assert not warnings("true") + warnings(script=b"#!/usr/bin/env -S A=1 sh -e\n")


def test_mail_that_cannot_be_sent_is_named(shell, client):
    told = shell.run("sbatch", "-H", "--parsable", "--mail-type=END", "--wrap", "true")
    assert "sends no mail" in told.stderr
    assert "sends no mail" in shell.island.ccs("submit", "--notify", "end", "--", "true").stderr
    assert "sends no mail" in client.reserve(time="1m", at="+1d", notify="start").warnings[0]
    with pytest.raises(Refused, match="sends no mail"):
        client.alter(int(told.stdout), notify="failure")


def test_a_user_whom_the_node_does_not_know_is_refused(shell):
    with (
        Client(home=shell.island.home.path, user="no-such-user") as stranger,
        pytest.raises(Refused, match=r"No job of no-such-user can run on n\[1-2\]"),
    ):
        stranger.submit(["true"])


@pytest.mark.slow
def test_a_job_is_kept_from_an_agent_that_is_not_root(start_island, unix_users, public_bin):
    cluster, ada = Loopback(start_island), unix_users[0]
    client = cluster.head.client()
    with tempfile.TemporaryDirectory(prefix="ccs-agent-") as home:
        os.chown(home, ada.pw_uid, ada.pw_gid)
        env = {"PATH": os.defpath, "CCS_HOME": home, "CCS_INVITATION": cluster.invitation}

        def as_ada(*words):
            command = [*as_user(ada), public_bin / "ccs", *words]
            return subprocess.run(command, env=env, cwd=home, check=True, stdout=subprocess.PIPE)

        as_ada("agent", "join", "--name", "adas")
        try:
            wait_for(lambda: cluster.nodes()["adas"]["up"])
            with pytest.raises(Refused, match=f"on adas: .* serves only {ada.pw_name}"):
                client.submit(["true"])
            own = json.loads(as_ada("submit", "--json", "--", "true").stdout)
            assert client.wait(own["id"]).state is State.COMPLETED

            cluster.add_node("roots")
            job = client.submit(["true"], chdir=cluster.head.workdir)
            assert (client.wait(job).state, job.exclude) == (State.COMPLETED, ("adas",))
            # The head cannot see the files of other hosts.
            (warning,) = client.submit(["true"], chdir="/only/there").warnings
            assert "if that is so on its node too" in warning
        finally:
            as_ada("down", "--kill")
