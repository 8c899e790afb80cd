"""A restore gives back nothing that was withdrawn after the backup."""

import json
import shutil

import pytest

from ccs import Denied, Refused, State
from tests.access.site import Site, word_of
from tests.cluster.loopback import Loopback
from tests.harness import wait_for
from tests.peers.postgres import running_postgres

pytestmark = pytest.mark.slow


def restore(head, *options):
    restored = head.ccs("admin", "restore", "lab.zip", "--json", *options)
    return json.loads(restored.stdout)


def hosts(head):
    return {host["name"]: host for host in json.loads(head.ccs("admin", "hosts", "--json").stdout)}


@pytest.fixture
def withdrawn(start_island):
    """A site that is down, with a backup from before Bob and the host `bad` were shut out."""
    site = Site(start_island)
    site.tokens = {user: site.token(user) for user in (site.ada, site.bob)}
    site.hosts = {name: site.cluster.join(name, "--login") for name in ("good", "bad")}
    site.owner.access.set_account("vip", add=f"{site.ada},{site.bob}")
    site.head.ccs("admin", "backup", "lab.zip")
    site.owner.access.revoke_token(site.owner.access.tokens(all_users=True)[-1].id)
    site.owner.access.set_account("vip", remove=site.bob)
    site.head.ccs("admin", "revoke", "bad")
    site.head.ccs("down", "--keep")
    with site.clients:
        yield site


def is_invited(site):
    joined = site.cluster.host().ccs("agent", "join", "--name", "new", "--login", check=False)
    return "has been revoked since" not in joined.stderr


def test_the_island_that_is_replaced_keeps_its_tokens_accounts_and_hosts(withdrawn):
    site, head = withdrawn, withdrawn.head
    head.home.database.write_text("This is no database. " * 100)
    outcome = restore(head, "--replace")
    assert (outcome["unconfirmed_hosts"], outcome["rights_unconfirmed"]) == ([], False)
    head.ccs("up")
    assert site.client(site.tokens[site.ada]).submit(["true"], hold=True).account == "vip"
    assert site.client(word_of(site.hosts["good"], site.bob)).access.accounts() == []
    for secret in (site.tokens[site.bob], word_of(site.hosts["bad"], site.ada)):
        with pytest.raises(Denied, match="revoked"):
            site.client(secret).list()
    assert not is_invited(site)
    actions = [entry.action for entry in site.owner.access.audit()]
    assert actions[-2:] == ["RevokeHosts", "RestoreBackup"]


def test_without_the_old_home_nothing_counts_until_the_owner_confirms_it(withdrawn):
    site, head = withdrawn, withdrawn.head
    shutil.rmtree(head.home.state)
    outcome = restore(head, "--no-hold")
    assert (outcome["revoked_tokens"], outcome["unconfirmed_hosts"]) == (2, ["good", "bad"])
    head.ccs("up")
    for secret in site.tokens.values():
        with pytest.raises(Denied, match="revoked"):
            site.client(secret).list()
    assert not is_invited(site)

    head.ccs("admin", "readmit", "good")
    with pytest.raises(Refused, match="ccs admin readmit bad"):
        site.client(word_of(site.hosts["bad"], site.ada)).list()
    wait_for(lambda: hosts(head)["good"]["address"])
    assert not hosts(head)["bad"]["address"]

    ada = site.client(word_of(site.hosts["good"], site.ada))
    admin = site.client(word_of(head, site.admin))
    for call in (lambda: ada.submit(["true"]), admin.access.audit):
        with pytest.raises(Denied, match="readmit --rights"):
            call()
    head.ccs("admin", "readmit", "--rights")
    assert ada.submit(["true"], hold=True).account == "vip"
    assert admin.access.audit()[-1].action == "Readmit"


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_node_that_is_readmitted_keeps_its_job(start_island, tmp_path, store):
    with running_postgres() as postgres:

        def config():
            return f'database = "{postgres.new_database()}"' if store == "postgres" else ""

        cluster, gate = Loopback(start_island, config()), tmp_path / "gate"
        head, node = cluster.head, cluster.add_node("n1")
        script = f"touch began; until [ -e {gate} ]; do sleep 0.1; done"
        job = head.client().submit(["sh", "-c", script], chdir=tmp_path)
        wait_for((tmp_path / "began").exists)
        cluster.join("login", "--login")
        head.ccs("admin", "backup", "lab.zip")
        head.ccs("down", "--keep")
        shutil.rmtree(head.home.state)
        cluster.write_config(config())
        restore(head)

        assert "work running on n1" in head.ccs("up", check=False).stderr
        head.ccs("admin", "revoke", "login")
        head.ccs("admin", "readmit", "n1")
        head.ccs("up")
        assert [host["confirmed"] for host in hosts(head).values()] == [True, True]
        gate.touch()
        assert head.client().wait(job, 30).state is State.COMPLETED, node.logs()


def test_a_move_keeps_the_tokens_and_any_other_restore_pauses_campaigns(start_island):
    old = start_island()
    secret = old.client().access.create_token("mine").secret
    old.ccs("map", "--json", "--range", "1-2", "--", "sleep", "600")
    old.ccs("down", "--keep")
    old.ccs("admin", "backup", "lab.zip")
    moved, copy = start_island(up=False), start_island(up=False)
    for island in (moved, copy):
        shutil.copy(old.workdir / "lab.zip", island.workdir)
    outcome = restore(moved, "--no-hold")
    assert (outcome["revoked_tokens"], outcome["paused_campaigns"]) == (0, [])
    assert restore(copy)["paused_campaigns"] == [1]
    copy.ccs("up")
    assert json.loads(copy.ccs("campaign", "show", "--json", 1).stdout)["state"] == "paused"
    copy.env["CCS_TOKEN"] = secret
    assert "revoked" in copy.ccs("ls", check=False).stderr


def test_an_unconfirmed_host_joins_again_with_its_own_key(withdrawn):
    site, head, good = withdrawn, withdrawn.head, withdrawn.hosts["good"]
    key = (good.home.keys / "host.key").read_bytes()
    shutil.rmtree(head.home.state)
    restore(head)
    head.ccs("up")
    good.env["CCS_INVITATION"] = site.cluster.invite()
    good.ccs("agent", "join", "--login")
    assert (hosts(head)["good"]["confirmed"], hosts(head)["bad"]["confirmed"]) == (True, False)
    assert (good.home.keys / "host.key").read_bytes() == key
