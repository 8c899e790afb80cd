import pytest

from ccs import Refused
from tests.cluster.loopback import Loopback
from tests.peers.postgres import running_postgres

CONFIG = """database = "{url}"

[[nodes]]
names = "n1"
cpus = 2
memory = "2G"
agent = "emulated"
"""


@pytest.fixture(scope="module")
def url():
    with running_postgres() as server:
        yield server.new_database()


@pytest.mark.slow
def test_budgets_and_usage_work_on_postgresql_and_outlast_a_restart(url, start_island):
    head = Loopback(start_island, CONFIG.format(url=url)).head
    client = head.client()
    client.access.set_account("lab", cpu_hours=4)
    done = client.wait(client.submit(["true"], time="1s", account="lab", deadline="+1h"), 60)
    client.submit(["true"], time="1h", account="lab", hold=True)
    client.submit(["true"], time="1h", extend="1h", account="lab", hold=True)
    head.ccs("restart")
    with pytest.raises(Refused, match="waiting and running work can take 3"):
        client.submit(["true"], time="1h", account="lab")
    usage = client.usage(by="account")
    assert usage.totals[0].cpu_hours * 3600 == pytest.approx(done.cpu_seconds)
    assert [it.id for it in usage.agreements] == [done.id]
    assert "SetAccount" in [it.action for it in client.access.audit()]
