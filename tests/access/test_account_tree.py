"""The tree of accounts on a running island. A node of "main" has 2 CPUs and a GPU."""

import json
import os
import signal
import subprocess

import pytest

from ccs import InvalidInput, NotFound, Refused, State
from ccs.compat.slurm.dump_import import import_dump
from ccs.parsing.slurm.install import write_commands
from tests.compat.test_dump_import import TUX
from tests.harness import wait_for

JOB = ["sleep", "3000"]


@pytest.fixture
def tree(site, request):
    """Ada is in `left` and Bob in `right`, which are both in `top`. Use outlasts a test."""
    top, left, right = (f"{name}-{request.node.name[5:60]}" for name in ("top", "left", "right"))
    site.owner.access.set_accounts(
        {top: {}, left: {"parent": top, "add": site.ada}, right: {"parent": top, "add": site.bob}}
    )
    yield top, left, right
    site.owner.withdraw(*site.owner.list())
    wait_for(lambda: not site.owner.list())
    for account in site.owner.access.accounts():
        site.owner.access.delete_account(account.name)


def standings(client):
    return {(it.account, it.user): it for it in client.access.shares().standings}


def test_a_change_that_is_no_tree_or_has_a_bad_value_changes_nothing(site, tree):
    (top, left, _), access = tree, site.owner.access
    before = access.accounts()
    chain = {f"a{n}": {"parent": f"a{n - 1}" if n else left} for n in range(9)}
    for changes, error in (
        ({top: {"parent": left}}, "cannot lie within itself"),
        ({"new": {}, top: {"parent": top}}, "cannot lie within itself"),
        ({left: {"parent": "misspelt"}}, "no account 'misspelt'"),
        (chain, "10 levels deep, and a8"),
        ({left: {"member_shares": {site.bob: 2}}}, "is no user in the account"),
        ({left: {"limits": {"max_cpu": 2}}}, "is no limit"),
        ({left: {"limits": {"max_time": "0s"}}}, "from 1s|duration"),
        ({left: {"shares": -2}}, "whole number from 0"),
        ({"*": {}}, "each account"),
    ):
        with pytest.raises((InvalidInput, NotFound), match=error):
            access.set_accounts(changes)
    assert access.accounts() == before


def test_a_budget_counts_all_work_below_it_and_names_its_level(site, tree):
    (top, left, right), ada, bob = tree, site.as_user(site.ada), site.as_user(site.bob)
    site.owner.access.set_account(top, cpu_hours=10)
    site.owner.access.set_account(left, cpu_hours=7)
    job = ada.submit(JOB, time="3h", hold=True)
    with pytest.raises(Refused, match=f"account {left} has 1 of its 7 left"):
        ada.submit(JOB, time="1h", hold=True)
    with pytest.raises(Refused, match=f"account {top}, which {right} is part of, has 4 of its 10"):
        bob.submit(JOB, time="3h", hold=True)
    bob.submit(JOB, time="2h", hold=True)
    assert standings(bob)[top, None].cpu.left_hours == 0
    site.owner.access.set_account(right, add=site.ada)
    assert ada.alter(job, account=right).account == right  # That costs their parent nothing.


def test_a_limit_holds_at_once_and_after_a_restart_and_breaks_no_promise(site, tree):
    (top, *_), ada, bob = tree, site.as_user(site.ada), site.as_user(site.bob)
    running, promised = (ada.submit(JOB, nodes=8, time="1h") for _ in range(2))
    changed = site.owner.access.set_account(top, limits={"max_nodes": 2})
    assert f"keeps its slots: {running.id} and {promised.id}." in changed.notes[0]
    old = site.head.pids()["planning"]
    os.kill(old, signal.SIGKILL)
    wait_for(lambda: site.head.pids().get("planning", old) != old)
    with pytest.raises(Refused, match=f"account {top} has the limit max_nodes = 2"):
        bob.submit(JOB, nodes=3, time="1h")
    assert ada.get(running).state is State.RUNNING
    assert ada.get(promised).promised_start == promised.promised_start
    site.owner.access.set_account(top, limits={"max_nodes": None})
    assert bob.submit(JOB, nodes=3, time="1h").state is State.PLANNED


def test_deleting_an_account_lets_no_work_escape_its_parent(site, tree):
    (top, left, right), ada, access = tree, site.as_user(site.ada), site.owner.access
    access.set_account(top, cpu_hours=10, limits={"max_running": 1})
    assert "with all work and past use" in access.set_account(right, parent=left).notes[0]
    job = ada.submit(JOB, time="1h")
    wait_for(lambda: ada.usage(account=top, subtree=True).totals[0].cpu_hours)
    notes = " ".join(access.delete_account(left))
    assert f"still count for {top}" in notes
    assert f"Moved 1 account to {top}" in notes
    accounts = {it.name: it for it in access.accounts()}
    assert (list(accounts), accounts[right].parent) == ([right, top], top)
    assert accounts[top].cpu.left_hours == pytest.approx(8, abs=0.01)
    assert site.as_user(site.bob).submit(JOB, time="1h").start >= job.end
    totals = ada.usage(account=top, by="account", subtree=True).totals
    assert [(it.account, it.jobs) for it in totals] == [(left, 1), (top, 1)]
    assert not ada.usage(account=top).totals


def test_the_view_says_that_the_policy_ignores_shares_and_hides_others_members(site, tree):
    (top, left, right), ada = tree, site.as_user(site.ada)
    site.owner.access.set_account(right, shares=3, cpu_hours=5, limits={"max_cpus": 4})
    site.owner.access.set_account(top, member_limits={"*": {"max_time": "2h"}})
    own, everything = standings(ada), standings(site.owner)
    assert (own[left, None].share, own[right, None].share) == (0.25, 0.75)
    assert (own[left, site.ada].limits, own[left, site.ada].rank) == ({"max_time": 7200}, None)
    assert (own[right, None].cpu, own[right, None].limits) == (None, {})
    assert (right, site.bob) in everything.keys() - own.keys()
    assert everything[right, None].limits == {"max_cpus": 4}
    assert "The policy balanced ignores shares" in site.head.ccs("shares").stdout


FAIR = """
[planning]
policy = "fairshare"
guaranteed_per_user = 0

[[partitions]]
name = "main"

[[nodes]]
names = "g1"
partition = "main"
cpus = 8
memory = "8G"
gpus = 2
agent = "emulated"
"""


def test_a_dump_is_imported_once_and_its_shares_order_the_plan(start_island, tmp_path):
    island = start_island(FAIR + import_dump(TUX).config)
    client = island.client()

    def imported(*options):
        return json.loads(island.ccs("slurm", "import", TUX, "--json", *options).stdout)

    def slurm(name, *words):
        env = os.environ | {"CCS_HOME": str(island.home.path)}
        return subprocess.check_output([tmp_path / name, *words], env=env, text=True).splitlines()

    assert len(imported("--dry-run")["changed"]) == 4
    assert client.access.accounts() == []
    assert "departed" in imported()["unknown_users"]
    assert imported()["changed"] == []

    me = client.access.whoami().user
    client.submit(JOB, account="physics", gpus=2, cpus=1, time="1h")
    jobs = [client.submit(JOB, account=it, gpus=2, time="1h") for it in ("physics", "arts")]
    assert client.get(jobs[1]).start < client.get(jobs[0]).start
    found = standings(client)
    assert found["science", None].used_hours == pytest.approx(8, rel=0.01)
    assert found["arts", "bin"].rank < found["biology", "sys"].rank < found["physics", me].rank

    write_commands(tmp_path)
    fields = "-oAccount,User,RawShares,NormShares,EffectvUsage,FairShare"
    assert slurm("sshare", "-nPa", "-Aarts,science", fields) == [
        " arts||40|0.400000|0.000000|",
        "  arts|bin|1|1.000000|0.000000|1.000000",
        " science||60|0.600000|1.000000|",
    ]
    fields = "format=Account,User,ParentName,Fairshare,GrpTRES,GrpTRESMins,MaxJobs"
    assert slurm("sacctmgr", "-nP", "show", "assoc", "account=science,physics", fields) == [
        "science||root|60|cpu=512,gres/gpu=16|cpu=6000000,gres/gpu=60000|",
        "physics||science|3|||",
        "physics|bin||1|gres/gpu=4||20",
        "physics|daemon||2|||50",
    ]
    assert slurm("sacctmgr", "-nP", "show", "user", "bin", "format=Account,QOS") == [
        "arts|normal,scavenger",
        "physics|normal,high,scavenger",
    ]
    assert slurm("sacctmgr", "-nP", "show", "qos", "high") == [
        "high|100|off|cpu=64||||04:00:00|cpu=32,gres/gpu=2||"
    ]
