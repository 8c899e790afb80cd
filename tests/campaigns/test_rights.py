"""On a cluster of several users. Its nodes are emulated, so pilots start but never call."""

import pytest

import ccs
from ccs.client.blocking import run
from ccs.client.campaigns.service import CAMPAIGNS
from ccs.rpc.v1 import campaign_pb2 as pb
from tests.access.conftest import site  # noqa: F401
from tests.harness import wait_for

pytestmark = pytest.mark.slow


def test_a_campaign_is_its_owners_alone(site, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.setenv("CCS_HOME", str(tmp_path))
    ada, bob = site.as_user(site.ada), site.as_user(site.bob)
    operator = site.as_user(site.operator, "submit,operate")
    description = {"steps": [{"name": "s", "range": "1-2", "command": "echo secret"}]}
    first, second = (ada.campaigns.create(description, directory=tmp_path).id for _ in range(2))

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

    def check_lease(user, scope, campaign):
        connection = site.as_user(user, f"campaign:{scope}")._connection
        return run(connection.call(CAMPAIGNS.CheckLease, pb.CheckLeaseRequest(campaign=campaign)))

    assert not check_lease(site.ada, first, first).held
    for user, scope in ((site.ada, second), (site.bob, first)):
        with pytest.raises(ccs.Denied):
            check_lease(user, scope, first)
