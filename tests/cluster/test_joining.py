"""Joining, revoking and reloading, on a real cluster that needs no root."""

import json
import os
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from ccs.config.current_user import own_name
from ccs.config.detect import this_machine
from ccs.rpc import certificates
from ccs.rpc.channels import HEAD_NAME, channel
from ccs.rpc.internal import agent_pb2, joining_pb2
from ccs.rpc.internal.agent_pb2_grpc import FleetStub, RemoteFleetStub
from ccs.rpc.internal.joining_pb2_grpc import JoiningStub
from ccs.rpc.internal.machine_pb2_grpc import MachineStub
from ccs.rpc.invitation import Invitation, new_secret
from ccs.rpc.keys import Keys
from tests.cluster.loopback import Loopback
from tests.harness import CCS, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster(start_module_island):
    return Loopback(start_module_island)


@pytest.fixture(scope="module")
def n1(cluster):
    return cluster.add_node("n1")


def hosts(cluster):
    return {h["name"]: h for h in json.loads(cluster.head.ccs("admin", "hosts", "--json").stdout)}


def as_agent(cluster, host):
    """To the agents' port, with that host's certificate or with none."""
    certificate, key = Keys(host.home).identity() if host else (None, None)
    authority = Keys(cluster.head.home).authority.read_bytes()
    return grpc.secure_channel(
        f"127.0.0.1:{cluster.port + 1}",
        grpc.ssl_channel_credentials(authority, key, certificate),
        [("grpc.ssl_target_name_override", HEAD_NAME), ("grpc.enable_http_proxy", 0)],
    )


def hello(*nodes):
    said = agent_pb2.Hello(version=agent_pb2.PROTOCOL_VERSION, nodes=nodes)
    return iter([agent_pb2.FromAgent(hello=said)])


def code_of(call):
    with pytest.raises(grpc.RpcError) as failure:
        call()
    return failure.value.code()


def test_a_node_joins_with_its_own_hardware_and_runs_jobs(cluster, n1):
    node, here = cluster.nodes()["n1"], this_machine()
    assert (node["cpus"], node["memory_mib"]) == (here.cpus, here.memory_mib)
    assert cluster.head.ccs("run", "--on", "n1", "--", "printenv", "CCS_NODE").stdout == "n1\n"
    assert hosts(cluster)["n1"]["address"] == node["address"] == "127.0.0.1"


def test_a_job_is_known_as_its_user_by_the_word_of_its_node(cluster, n1):
    me = json.loads(cluster.head.ccs("run", "--on", "n1", "--", CCS, "whoami", "--json").stdout)
    assert (me["user"], me["via"]) == (own_name(), "host n1")


def test_each_key_stays_on_its_host(cluster, n1):
    for owner, other, key in [(n1, cluster.head, "host.key"), (cluster.head, n1, "ca.key")]:
        assert (owner.home.keys / key).stat().st_mode & 0o777 == 0o600
        secret = (owner.home.keys / key).read_bytes().splitlines()[2]
        files = [file for file in other.home.path.rglob("*") if file.is_file()]
        assert not [file for file in files if secret in file.read_bytes()]


def test_an_agent_speaks_only_for_its_own_node(cluster, n1):
    with as_agent(cluster, cluster.head) as link:
        stream = RemoteFleetStub(link).Attach(hello("n1"), timeout=30)
        assert code_of(lambda: next(stream)) is grpc.StatusCode.PERMISSION_DENIED


def test_the_agents_port_needs_a_certificate_and_offers_no_managers_call(cluster, n1):
    with as_agent(cluster, None) as link:
        stream = RemoteFleetStub(link).Attach(hello("n1"), timeout=30)
        assert code_of(lambda: next(stream)) is grpc.StatusCode.UNAVAILABLE
    with as_agent(cluster, n1) as link:
        for call in (
            lambda: FleetStub(link).ListAgents(agent_pb2.ListAgentsRequest(), timeout=30),
            lambda: next(FleetStub(link).Attach(hello("n1"), timeout=30)),
            lambda: next(MachineStub(link).Attach(iter([]), timeout=30)),
        ):
            assert code_of(call) is grpc.StatusCode.UNIMPLEMENTED


def test_a_bad_invitation_is_refused_with_its_cause(cluster):
    good = Invitation.parse(cluster.invitation)
    stale = new_secret(Keys(cluster.head.home), 0, int(time.time()) - 1, standby=False)
    host = cluster.host()
    for invitation, status, cause in [
        (cluster.invitation[:-3], 2, "not a whole invitation"),
        (cluster.invitation.replace(good.fingerprint, "0" * 32), 4, "not the island that made"),
        (cluster.invitation.replace("/host.", "/head."), 3, "mistyped"),
        (cluster.invitation.replace(good.secret, stale), 3, "ran out"),
    ]:
        host.env["CCS_INVITATION"] = invitation
        result = host.ccs("agent", "join", "--name", "uninvited", check=False)
        assert (result.returncode, cause in result.stderr) == (status, True), result.stderr
    assert "uninvited" not in hosts(cluster)


def test_a_reload_changes_the_island_under_a_running_job_or_changes_nothing(cluster, n1):
    head, client = cluster.head, cluster.head.client()
    gate = head.workdir / "gate"
    job = client.submit(["sh", "-c", f"until [ -e {gate} ]; do sleep 0.1; done"], on="n1", mem="1M")
    wait_for(lambda: client.get(job.id).state == "running")
    pids = head.pids()

    cluster.write_config('[[nodes]]\nnames = "n1"\ncpus = 77\nfeatures = ["fast"]')
    head.ccs("admin", "reload")
    assert cluster.nodes()["n1"]["cpus"] == 77
    for mistake, cause in [("[[nodes]]\ncpus = 3", "names"), ('listen = "::1"', "ccs restart")]:
        cluster.write_config(mistake)
        assert cause in head.ccs("admin", "reload", check=False).stderr
        assert cluster.nodes()["n1"]["cpus"] == 77

    gate.touch()
    head.ccs("wait", job.id)
    head.ccs("run", "--feature", "fast", "--cpus", 77, "--", "true")
    assert head.pids() == pids


def test_a_revoked_host_is_out_at_once_and_comes_back_only_with_a_new_key(cluster):
    head, n2 = cluster.head, cluster.add_node("n2")
    client, old_key = head.client(), Keys(n2.home).key.read_bytes()
    job = client.submit(["sleep", "600"], on="n2")
    sleeping = lambda: [p for p in n2.processes() if p.name() == "sleep"]  # noqa: E731
    (process,) = wait_for(sleeping)

    head.ccs("admin", "revoke", "n2")
    wait_for(lambda: client.get(job.id).state == "failed")
    wait_for(lambda: not process.is_running())
    assert "n2" not in cluster.nodes()
    with as_agent(cluster, n2) as link:
        stream = RemoteFleetStub(link).Attach(hello("n2"), timeout=30)
        assert code_of(lambda: next(stream)) is grpc.StatusCode.UNAUTHENTICATED

    n2.env["CCS_INVITATION"] = cluster.invitation
    assert "revoked since" in n2.ccs("agent", "join", check=False).stderr
    n2.env["CCS_INVITATION"] = cluster.invitation = cluster.invite()
    n2.ccs("agent", "join", "--name", "n2")
    assert Keys(n2.home).key.read_bytes() != old_key
    assert head.ccs("run", "--on", "n2", "--", "printenv", "CCS_NODE").stdout == "n2\n"


def test_an_agent_takes_nothing_from_a_head_of_an_older_epoch(cluster, n1):
    n1.ccs("down")
    n1.home.newest_epoch.write_text("7")
    id = cluster.head.json("submit", "--on", "n1", "--", "touch", "ran")["id"]
    n1.ccs("up")
    wait_for(lambda: n1.home.log("agent").read_text().count("is of epoch 0") >= 2)
    assert not (cluster.head.workdir / "ran").exists()

    n1.env["CCS_INVITATION"] = cluster.invite()
    n1.ccs("agent", "join")
    cluster.head.ccs("wait", id)
    assert (cluster.head.workdir / "ran").exists()


def test_a_login_host_submits_and_runs_nothing(start_island):
    cluster = Loopback(start_island, '[access]\nadmin_hosts = ["login"]')  # The test may be root's.
    cluster.add_node("n1")
    login = cluster.join("login", "--login")
    assert login.ccs("run", "--", "printenv", "CCS_NODE").stdout == "n1\n"
    assert [node["name"] for node in login.json("nodes")] == ["n1"]


def test_a_certificate_renews_by_itself_even_after_it_has_run_out(start_island):
    cluster = Loopback(start_island, 'certificate_lifetime = "4s"')
    node = cluster.add_node("n1")
    file = Keys(node.home).certificate
    first = file.read_bytes()
    wait_for(lambda: file.read_bytes() != first)
    node.ccs("down")
    wait_for(lambda: certificates.seconds_to_renewal(file.read_bytes()) < -3)
    cluster.write_config("")
    cluster.head.ccs("admin", "reload")
    node.ccs("up")
    assert cluster.head.ccs("run", "--", "printenv", "CCS_NODE").stdout == "n1\n"


def test_the_head_may_be_a_node_and_takes_all_jobs_down_with_it(start_island):
    cluster = Loopback(start_island)
    head, n1 = cluster.head, cluster.add_node("n1")
    planner = head.pids()["planning"]
    head.env["CCS_INVITATION"] = cluster.invitation
    name = json.loads(head.ccs("agent", "join", "--json").stdout)["name"]
    assert head.ccs("run", "--on", name, "--", "printenv", "CCS_NODE").stdout == f"{name}\n"
    assert head.pids()["planning"] == planner

    head.ccs("submit", "--on", "n1", "--", "sleep", "600")
    (process,) = wait_for(lambda: [p for p in n1.processes() if p.name() == "sleep"])
    waiting = head.json("submit", "--after-any", 2, "--on", "n1", "--", "touch", "ran")["id"]
    assert head.json("down", "--kill") == {"killed": [2], "running": []}
    assert not process.is_running()
    assert not (head.workdir / "ran").exists()
    head.ccs("up")
    head.ccs("wait", waiting)
    assert head.json("show", 2)["state"] == "cancelled"


def test_250_nodes_join_at_once(start_island):
    cluster = Loopback(start_island)
    authority = Keys(cluster.head.home).authority.read_bytes()

    def join(number):
        asked = joining_pb2.JoinRequest(
            version=agent_pb2.PROTOCOL_VERSION,
            secret=Invitation.parse(cluster.invitation).secret,
            request=certificates.new_request(f"n{number}", certificates.new_key()),
            cpus=64,
            memory_mib=2**18,
        )
        with channel(f"127.0.0.1:{cluster.port + 2}", authority=authority) as head:
            answer = JoiningStub(head).Join(asked, timeout=120, wait_for_ready=True)
        return certificates.verified(answer.certificate, authority)[0]

    names, began = [f"n{number}" for number in range(250)], time.monotonic()
    with ThreadPoolExecutor(250) as hosts:
        assert list(hosts.map(join, range(250))) == names
    print(
        f"250 joins took {time.monotonic() - began:.1f} s, at a load of {os.getloadavg()[0]:.1f}."
    )
    assert list(cluster.nodes()) == names
