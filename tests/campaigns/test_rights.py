"""On clusters of several users. At `site` the nodes are emulated, so its pilots never call."""

import contextlib
import json
from pathlib import Path

import pytest

import ccs
from ccs.client.blocking import run
from ccs.client.campaigns.service import CAMPAIGNS
from ccs.rpc.v1 import campaign_pb2 as pb
from tests.access.conftest import site  # noqa: F401
from tests.cluster.hosts import Network, can_be_made
from tests.harness import wait_for
from tests.needs import need

pytestmark = pytest.mark.slow


def test_a_campaign_is_its_owners_alone(site, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("CCS_HOME", str(tmp_path))
    ada, bob = site.as_user(site.ada), site.as_user(site.bob)
    operator = site.as_user(site.operator, "submit,operate")
    description = {"steps": [{"name": "s", "range": "1-2", "command": "echo secret"}]}
    first, second = (
        ada.campaigns.create(description | {"out": out}, directory=tmp_path).id for out in "ab"
    )

    pilots = wait_for(lambda: site.owner.list(label={"campaign": str(first)}))
    assert pilots[0].user == site.ada
    assert bob.campaigns.list(all=True) == []
    for call in ("get", "pause", "cancel", "retry", "delete"):
        with pytest.raises(ccs.Denied):
            getattr(bob.campaigns, call)(first)

    assert operator.campaigns.pause(first).stores == ()
    for call in (
        lambda: list(operator.campaigns.tasks(first)),
        lambda: operator.campaigns.resume(first),
    ):
        with pytest.raises(ccs.Denied):
            call()
    wait_for(
        lambda: f"campaign {first} of {site.ada}: pause" in site.head.ccs("admin", "audit").stdout
    )

    for scope in ("read", "submit"):
        query = pb.GetCampaignRequest(campaign=first, with_definition=True)
        answer = run(site.as_user(site.ada, scope)._connection.call(CAMPAIGNS.GetCampaign, query))
        assert bool(answer.definition.pilots.command.environment) == (scope == "submit")

    def check_lease(user, scope, campaign):
        connection = site.as_user(user, f"campaign:{scope}")._connection
        return run(connection.call(CAMPAIGNS.CheckLease, pb.CheckLeaseRequest(campaign=campaign)))

    assert not check_lease(site.ada, first, first).held
    for user, scope in ((site.ada, second), (site.bob, first)):
        with pytest.raises(ccs.Denied):
            check_lease(user, scope, first)


@pytest.fixture
def network(tmp_path, public_bin):
    need(can_be_made(), "root, and a kernel with namespaces and bridges")
    with contextlib.closing(Network(tmp_path, ["head", "n1"], public_bin)) as network:
        for name in network.addresses:
            network.switch_on(name)
        yield network
        print(network.logs())  # pytest shows this if the test has failed.
        network.run("root", "n1", "ccs down --kill")  # Cgroups outlive their hosts.


def test_under_a_root_island_tasks_and_launchers_run_as_their_user(network, unix_users):
    founded = json.loads(network.run("root", "head", "ccs admin init --json").stdout)
    joined = network.run("root", "n1", f"CCS_INVITATION={founded['invitation']} ccs agent join")
    assert not joined.returncode, joined
    wait_for(lambda: json.loads(network.run("root", "head", "ccs nodes --json").stdout))
    user = unix_users[0]
    for options in ("--out direct", "--out driven --launcher ccs"):
        done = network.run(user.pw_name, "n1", f"ccs map --range 1-1 {options} --wait -- id -un")
        assert not done.returncode, done
        result = Path(user.pw_dir, options.split()[1], "0000001.out")
        assert (result.read_text(), result.owner()) == (f"{user.pw_name}\n", user.pw_name)
