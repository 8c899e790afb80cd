"""A real island with one greedy or stalled client. How fast the rest are is for benchmarks/."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest

from ccs.rpc.callers import bearing
from ccs.rpc.channels import channel
from ccs.rpc.errors import seconds_to_retry
from ccs.rpc.v1.island_pb2_grpc import IslandServiceStub
from tests.access.raw import begin, request_for, send, stopped
from tests.access.site import Site
from tests.harness import FOUR_NODES, wait_for

pytestmark = pytest.mark.slow


_STREAMS = 20
"""In place of 4,000, which take a loaded machine a minute.

test_rate_limit.py has the real bound.
"""


@pytest.fixture(scope="module")
def site(start_module_island, tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits")
    (directory / "sitecustomize.py").write_text(
        "import sys\n"
        "if 'ccs.managers.access' in sys.orig_argv:\n"
        "    from ccs.model import limits\n"
        f"    limits.MAX_OPEN_STREAMS = {_STREAMS}\n"
    )

    def start(*arguments, **options):
        island = start_module_island(*arguments, **options)
        island.env["PYTHONPATH"] = str(directory)
        return island

    site = Site(start)
    with site.clients:
        yield site


@pytest.fixture
def tls(site):
    with channel(site.address, authority=site.authority.read_bytes()) as opened:
        yield opened


@pytest.fixture(scope="module")
def personal(start_module_island):
    return start_module_island(FOUR_NODES.replace("n[1-4]", "n1"))


@pytest.fixture(scope="module")
def eve(site):
    return bearing(site.token(site.bob))


@pytest.fixture(scope="module")
def ada(site):
    return site.as_user(site.ada)


def test_a_flood_of_searches_does_not_get_ahead_of_another_users(site, tls, eve):
    stub, own = IslandServiceStub(tls), bearing(site.token(site.ada))
    request, answered = request_for("ListOffers", terms={"duration": {"seconds": 60}}), []

    def ask(who, metadata):
        call = stub.ListOffers.future(request, 120, metadata)
        call.add_done_callback(lambda _: answered.append(who))
        return call

    with stopped(site.head, "planning"):
        calls = [*(ask("eve", eve) for _ in range(200)), ask("ada", own)]
        # Calls are taken up in order, so all have arrived. Listings do not stand behind them.
        stub.ListRecords(request_for("ListRecords"), 60, eve)
        stub.ListRecords(request_for("ListRecords"), 60, own)
    assert all(call.result().offers for call in calls)
    wait_for(lambda: len(answered) == 201)
    assert answered.index("ada") < 5


def test_a_flood_of_submits_on_a_budget_does_not_get_ahead_of_another_users(site, tls, eve):
    stub, own = IslandServiceStub(tls), bearing(site.token(site.ada))
    site.owner.access.set_account("shared", add=[site.ada, site.bob], cpu_hours=1000)
    request = request_for(
        "Submit",
        terms={"kind": "KIND_JOB", "duration": {"seconds": 1}},
        command={"arguments": [b"true"], "directory": b"/"},
    )
    with stopped(site.head, "planning"):
        calls = [stub.Submit.future(request, 120, who) for who in [*20 * [eve], own]]
        stub.ListRecords(request_for("ListRecords"), 60, eve)
        stub.ListRecords(request_for("ListRecords"), 60, own)
    ids = [call.result().record.id for call in calls]
    site.owner.withdraw(*ids)
    site.owner.access.delete_account("shared")
    assert sorted(ids).index(ids[-1]) < 3


def test_a_burst_is_held_back_and_not_refused(personal):
    """gRPC by itself cancels some of the calls beyond 1,000."""
    with channel(personal.home.address("access")) as raw:
        ask, request = IslandServiceStub(raw).ListNodes, request_for("ListNodes")
        ask(request, 60)
        with stopped(personal, "access"):  # So that they arrive all at once.
            calls = [ask.future(request, 300) for _ in range(3500)]
        assert {call.code() for call in calls} == {grpc.StatusCode.OK}


def test_streams_that_nobody_reads_fill_only_their_users_allowance(site, tls, eve, ada):
    request = request_for("WatchEvents")
    streams = [begin(tls, "WatchEvents", request, eve, 600) for _ in range(_STREAMS)]
    for stream in streams:
        next(stream)
    with pytest.raises(grpc.RpcError) as refusal:
        next(begin(tls, "WatchEvents", request, eve))
    assert refusal.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert f"{_STREAMS} streams" in refusal.value.details()
    assert seconds_to_retry(refusal.value)

    assert ada.wait(ada.submit(["true"], time="1s")).state.is_final

    patient = site.as_user(site.bob)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(patient.wait, patient.submit(["true"], time="1s"))
        for stream in streams:
            stream.cancel()
        assert waiting.result().state.is_final
    wait_for(lambda: send(tls, "WatchEvents", request, eve)[0] == "OK")


def test_connections_that_say_nothing_are_dropped(site, ada):
    access = psutil.Process(site.head.pids()["access"])
    ada.list()
    before = access.num_fds()
    with contextlib.ExitStack() as stack:
        silent = [
            stack.enter_context(socket.create_connection(("127.0.0.1", site.cluster.port), 60))
            for _ in range(200)
        ]
        assert site.as_user(site.ada).access.whoami().user == site.ada
        assert {connection.recv(1) for connection in silent} == {b""}
    wait_for(lambda: access.num_fds() < before + 10)


def test_output_is_read_only_as_fast_as_its_reader_takes_it(personal):
    client, file = personal.client(), personal.workdir / "vast"
    job = client.wait(client.submit(["truncate", "-s", "64G", file], output=file))
    access = psutil.Process(personal.pids()["access"])
    before = access.memory_info().rss
    with channel(personal.home.address("access")) as raw:
        stream = begin(raw, "ReadOutput", request_for("ReadOutput", target={"id": job.id}))
        first = next(stream)
        for _ in range(300):
            client.get(job)
        assert access.memory_info().rss - before < 64 * 2**20
        assert next(stream).offset == len(first.data)
    file.unlink()
