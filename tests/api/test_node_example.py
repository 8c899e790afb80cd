"""The example in docs/examples/node, copied with protos/ and nothing else of ccs."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ccs import Kind, State
from tests.cluster.loopback import Loopback
from tests.harness import FOUR_NODES, wait_for
from tests.needs import need

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    need(shutil.which("node") and shutil.which("npm"), "Node and npm")
    root = tmp_path_factory.mktemp("stranger")
    for name in ("protos/ccs/v1", "docs/examples/node"):
        shutil.copytree(ROOT / name, root / name, ignore=shutil.ignore_patterns("node_modules"))
    install = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund"]
    subprocess.run(install, cwd=root / name, check=True)

    def run(variables, *arguments):
        return subprocess.run(
            ["node", root / name / "main.js", *arguments],
            env={"PATH": os.environ["PATH"], **variables},
            capture_output=True,
            text=True,
            timeout=90,
        )

    return run


@pytest.fixture(scope="module")
def head(example, start_module_island):
    return Loopback(start_module_island, FOUR_NODES.partition("\n")[2]).head


@pytest.fixture
def client(head):
    client = head.client()
    yield client
    client.withdraw(*client.list())
    wait_for(lambda: not client.list())


def test_it_negotiates_reserves_submits_and_follows_over_tls(example, client):
    client.reserve(nodes=1, time="1h")
    token = client.access.create_token("example")
    result = example(token.environment, "4")
    assert result.returncode == 0, result.stderr
    _, reservation, job = client.list(all=True)
    assert (reservation.kind, reservation.node_count) == (Kind.RESERVATION, 3)
    assert (job.inside, job.state) == (reservation.id, State.COMPLETED)
    assert client.wait(reservation, 30).state is State.CANCELLED

    refusal, reserved, *events, greeting = result.stdout.splitlines()
    assert refusal.startswith("refused: 4 nodes")
    assert reserved == f"reserved 3 of 4 nodes for {token.user}"
    assert f"{reservation.id} confirmed" in events
    history = [f"{job.id} {event.what}" for event in client.history(job)]
    assert [line for line in events if line.startswith(f"{job.id} ")] == history
    assert greeting == f"hello from {token.user} on {job.nodes[0]}"


def test_a_token_that_may_only_read_or_is_revoked_books_nothing(example, client):
    token, before = client.access.create_token("look", scopes="read"), client.list(all=True)
    assert "PERMISSION_DENIED" in example(token.environment).stderr
    client.access.revoke_token(token.id)
    assert "UNAUTHENTICATED" in example(token.environment).stderr
    assert client.list(all=True) == before


def test_a_portal_acts_for_its_users_and_for_no_others(example, client, unix_users):
    member, stranger = (user.pw_name for user in unix_users)
    token = client.access.create_token("portal", scopes="submit,delegate", acts_for=member)
    result = example(token.environment, "1", member)
    assert f"hello from {member} on " in result.stdout, result
    assert "PERMISSION_DENIED" in example(token.environment, "1", stranger).stderr
    assert [len(client.list(all=True, user=name)) for name in (member, stranger)] == [2, 0]
