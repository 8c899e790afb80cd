"""The administrator's guide, on seven hosts, with real users, both MPIs and PostgreSQL."""

import contextlib
import json
import os
import re
import shutil
import time
from pathlib import Path

import pytest

from tests.cluster.hosts import Network, can_be_made
from tests.docs.pages import ROOT, page
from tests.docs.reader import Reader
from tests.harness import wait_for
from tests.mpi import programs
from tests.needs import need
from tests.peers.postgres import running_postgres

HOSTS = ("db", "head1", "head2", "n1", "n2", "n3", "login")


@pytest.fixture
def network(tmp_path, public_bin):
    for program in ("ip", "unshare", "nsenter", "createdb", "mpicc.mpich", "mpicc.openmpi"):
        need(shutil.which(program), program)
    need(can_be_made(), "root, and a kernel with namespaces and bridges")
    with contextlib.closing(Network(tmp_path, HOSTS, public_bin)) as network:
        for name in HOSTS:
            network.switch_on(name)
        with running_postgres(network.addresses["db"], network.hosts["db"].enter[:3]) as postgres:
            network.env |= {"PGHOST": str(postgres.directory), "PGUSER": "postgres"}
            yield network
            print(network.logs())  # pytest shows this if the test has failed.
            for name in network.hosts.keys() & {"n1", "n2", "n3"}:
                network.run("root", name, "ccs down --kill")  # Cgroups outlive their hosts.


def reader_of_the_guide(network, alice, bob):
    names = {"alice": alice.pw_name, "bob": bob.pw_name}
    invitations = [""]

    def type_in(step):
        command = step.command.replace("CCS_INVITATION=…", invitations[-1])
        result = network.run(names.get(step.user, "root"), step.host, f"exec 2>&1\n{command}")
        invitations.extend(re.findall(r"^CCS_INVITATION=\S+", result.stdout, re.M))
        for shown, real in names.items():
            result.stdout = result.stdout.replace(real, shown)
        return result

    return Reader(page("docs/cluster.md"), type_in)


@pytest.mark.slow
def test_a_users_wrapped_mpi_programs_form_one_world_across_the_hosts(network, unix_users):
    reader, user = reader_of_the_guide(network, *unix_users), unix_users[0]
    for section in ("Found the island", "Change the config", "Join the hosts"):
        reader.follow(section)
    programs.build(Path(user.pw_dir))
    for mpi in programs.MPIS:
        wrapper = f"sh -c 'echo $(./{mpi}) $(hostname) $(ps -C ccs-pmix -o uid=)'"
        ran = network.run(user.pw_name, "login", f"ccs run -N3 -n3 -- ccs exec -- {wrapper}")
        owner = f" {user.pw_uid}" if mpi == "openmpi" else ""
        expected = [f"{rank}/3 1 3 n{rank + 1}{owner}" for rank in range(3)]
        assert sorted(ran.stdout.splitlines()) == expected, ran


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_guide_leads_to_a_cluster_that_survives_its_drills(
    network, unix_users, record_property
):
    alice, bob = unix_users
    for user in unix_users:
        shutil.copy(ROOT / "docs/examples/allreduce.c", user.pw_dir)
    reader = reader_of_the_guide(network, alice, bob)

    def records():
        listed = network.run(bob.pw_name, "login", "ccs ls --all --json").stdout
        return {record["id"]: record for record in json.loads(listed)}

    def acknowledged():
        text = Path(bob.pw_dir, "submitted").read_text()
        assert "ccs:" not in text, text
        return [int(id) for id in re.findall(r'"id": (\d+)', text)]

    reader.follow("Found the island")
    reader.follow("Change the config")
    reader.follow("Join the hosts")
    reader.follow("Run MPI")
    reader.follow("Check that users are kept apart")
    reader.follow("Drill: cut a node off")
    assert Path(alice.pw_dir, "ran").read_text() == "n3\nn2\n"

    reader.follow("Drill: lose the head")
    wait_for(lambda: Path(bob.pw_dir, "submitted").exists() and len(acknowledged()) >= 5, 120)
    network.switch_off("head1")
    cut, before = time.monotonic(), len(acknowledged())
    # The first answer may have been on its way. The second comes from the standby.
    wait_for(lambda: len(acknowledged()) >= before + 2, 120)
    seconds = round(time.monotonic() - cut, 1)
    record_property("failover_seconds", seconds)
    print(
        f"Two more submits were acknowledged after {seconds} s, at load {os.getloadavg()[0]:.1f}."
    )

    reader.follow("See the standby carry on")
    find_loop = f"pgrep -u {bob.pw_name} -f '[u]ntil'"
    wait_for(lambda: network.run("root", "login", find_loop).returncode == 1, 120)
    ids = acknowledged()
    wait_for(lambda: all(r["state"] == "completed" for r in map(records().get, ids)), 120)
    assert sorted(map(int, Path(bob.pw_dir, "ran").read_text().split())) == ids
    assert [records()[id]["attempt"] for id in (4, 5, 6)] == [1, 1, 2]

    config = network.run("root", "head2", "cat /etc/ccs/island.toml").stdout
    assert 'node_timeout = "60s"' in config
    network.switch_on("head1")
    reader.follow("Bring the old head back")
    reader.follow("Retire a node")
    assert not reader.unread

    # A head may also hang, and leave its managers running.
    def status(host):
        return json.loads(network.run("root", host, "ccs status --json").stdout)

    hung = status("head2")["services"][0]["pid"]
    network.run("root", "head2", f"kill -STOP {hung}")
    wait_for(lambda: status("head1")["role"] == "head", 120)
    ran = network.run(alice.pw_name, "login", "ccs run --on n2 -- hostname")
    assert ran.stdout == "n2\n", ran
    nodes = json.loads(network.run(alice.pw_name, "login", "ccs nodes --json").stdout)
    assert [node["name"] for node in nodes] == ["n1", "n2"]
    network.run("root", "head2", f"kill -CONT {hung}")
    wait_for(lambda: status("head2")["role"] == "standby", 120)
    assert [records()[id]["state"] for id in (4, 5, 6)] == ["running"] * 3

    # An edit that is made while all heads are down is not lost to the copy in the database.
    network.run("root", "head2", "ccs down --keep")
    edit = """echo 'kill_grace = "7s"' >> /etc/ccs/island.toml"""
    network.run("root", "head1", f"ccs down --keep && {edit} && ccs up").check_returncode()
    view = network.directory / "n1/lib/ccs/state/view.json"
    wait_for(lambda: json.loads(view.read_text())["planning"]["kill_grace"] == 7)

    revoked = network.run("root", "head1", "ccs admin revoke head2")
    assert "head2 keeps the island's keys" in revoked.stderr, revoked

    # Root restores a cluster where `ccs up` and all users look for it.
    saved = Path(alice.pw_dir, "lab.zip")
    network.run("root", "head1", f"ccs admin backup {saved} && ccs down --keep").check_returncode()
    restored = network.run("root", "db", f"ccs admin restore {saved} --replace")
    assert "Its config is /etc/ccs/island.toml" in restored.stdout, restored
    assert (network.directory / "db/lib/ccs/state/keys/ca.key").exists()
    assert "head1" in network.run(bob.pw_name, "db", "cat /etc/ccs/client.toml").stdout
