from pathlib import Path

import pytest

from tests.campaigns.jobs import AWAIT, results, running
from tests.cluster.loopback import Loopback
from tests.harness import wait_for


@pytest.mark.slow
def test_pilots_on_another_island_come_home_over_tls_with_a_token_for_one_campaign(start_island):
    head, other = Loopback(start_island).head, start_island()
    config = Path(head.env["XDG_CONFIG_HOME"], "ccs", "client.toml")
    config.parent.mkdir(parents=True, exist_ok=True)
    config.write_text(f'[islands]\nother = "{other.home.path}"')
    script = f"{AWAIT}; echo $CCS_HOME; env | grep -c -e TOKEN= -e CCS_PILOT; true"
    line = ["--range", "1-1", "--launcher", "ccs,island=other", "--", "sh", "-c", script]
    head.env = {name: value for name, value in head.env.items() if "TOKEN" not in name}
    id, client = head.json("map", *line)["id"], head.client()

    wait_for(lambda: client.campaigns.get(id).tasks.running, 120)
    assert [token.scopes for token in client.access.tokens()] == [(f"campaign:{id}",)]
    assert "127.0.0.1:" in running(head, "ccs.campaigns.pilot")[0].environ()["CCS_PILOT_ISLAND"]
    (head.workdir / "go").touch()
    assert client.campaigns.wait(id, 120).state == "done"
    assert results(head) == {"0000001.out": f"{other.home.path}\n0\n"}
    wait_for(lambda: not client.access.tokens(), 60)
