"""The daemon shell, around a manager that raises whatever it is asked to."""

import shutil
import subprocess
import sys

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import (
    ProtoReflectionDescriptorDatabase,
)

from ccs.config.home import Home
from ccs.config.locks import holders
from ccs.model.errors import CcsError, InvalidInput, NotFound, Refused, Unreachable
from ccs.model.slot import Offer
from ccs.rpc.channels import channel
from ccs.rpc.errors import error_from
from ccs.rpc.v1 import island_pb2 as api
from ccs.rpc.v1.island_pb2_grpc import IslandServiceStub
from tests.harness import wait_for

MANAGER = """
import asyncio, sys
from ccs.model import errors
from ccs.model.slot import Offer
from ccs.rpc.server import run_manager
from ccs.rpc.v1 import island_pb2 as api, island_pb2_grpc

class Faulty(island_pb2_grpc.IslandServiceServicer):
    async def Submit(self, request, context):
        kind, text = request.idempotency_key, request.terms.name
        if kind == "Refused":
            raise errors.Refused(text, [Offer(n, n + 60, 2, 4) for n in range(1000)])
        raise getattr(errors, kind, KeyError)(text)

    async def WatchEvents(self, request, context):
        yield api.WatchEventsResponse(sequence=7)
        raise errors.NotFound("No such request.")

async def main(service):
    island_pb2_grpc.add_IslandServiceServicer_to_server(Faulty(), service.server)
    await service.start(reflect=["ccs.v1.IslandService"])
    await asyncio.Event().wait()

run_manager(sys.argv[2], main)
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("home"))
    home.prepare()
    managers = [subprocess.Popen(command(home, name)) for name in ("access", "planning")]
    try:
        for name in ("access", "planning"):
            with channel(home.address(name)) as link:
                grpc.channel_ready_future(link).result(30)
        yield home
    finally:
        for manager in managers:
            manager.terminate()
        assert [manager.wait() for manager in managers] == [0, 0]
        shutil.rmtree(home.runtime)


def command(home, name):
    return [sys.executable, "-c", MANAGER, home.path, name]


def raised(home, kind, text, name="access"):
    request = api.SubmitRequest(idempotency_key=kind, terms={"name": text})
    with channel(home.address(name)) as link, pytest.raises(grpc.RpcError) as caught:
        IslandServiceStub(link).Submit(request, timeout=10)
    return caught.value


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (InvalidInput, "INVALID_ARGUMENT"),
        (NotFound, "NOT_FOUND"),
        (Refused, "FAILED_PRECONDITION"),
        (CcsError, "RESOURCE_EXHAUSTED"),
        (Unreachable, "UNAVAILABLE"),
    ],
)
def test_an_error_crosses_as_its_status_code(home, kind, code):
    failure = raised(home, kind.__name__, "Zoë said 100% no.")
    error = error_from(failure)
    assert (failure.code().name, type(error), str(error)) == (code, kind, "Zoë said 100% no.")


def test_a_long_refusal_is_cut_and_keeps_its_nearest_offers(home):
    error = error_from(raised(home, "Refused", "語" * 50_000))
    assert str(error) == "語" * 666 + "..."
    assert error.offers == tuple(Offer(n, n + 60, 2, 4) for n in range(16))


def test_a_fault_does_not_show_its_text(home):
    failure = raised(home, "KeyError", "secret")
    assert failure.code() is grpc.StatusCode.INTERNAL
    assert "secret" not in failure.details()


def test_an_error_in_a_stream_follows_what_was_sent(home):
    with channel(home.address("access")) as link:
        stream = IslandServiceStub(link).WatchEvents(api.WatchEventsRequest(), timeout=10)
        assert next(stream).sequence == 7
        with pytest.raises(grpc.RpcError) as caught:
            next(stream)
    assert isinstance(error_from(caught.value), NotFound)


def test_only_the_public_api_bounds_a_message(home):
    large = "x" * 5 * 2**20
    assert raised(home, "NotFound", large).code() is grpc.StatusCode.RESOURCE_EXHAUSTED
    assert raised(home, "NotFound", large, "planning").code() is grpc.StatusCode.NOT_FOUND


def test_an_absent_manager_is_unreachable_in_plain_words(home):
    error = error_from(raised(home, "NotFound", "", "machine"))
    assert isinstance(error, Unreachable)
    assert "ccs status" in str(error)


def test_a_manager_has_health_and_reflection_before_it_is_ready(home):
    with channel(home.address("access")) as link:
        health = health_pb2_grpc.HealthStub(link).Check(health_pb2.HealthCheckRequest())
        assert health.status == health_pb2.HealthCheckResponse.NOT_SERVING
        assert "ccs.v1.IslandService" in ProtoReflectionDescriptorDatabase(link).get_services()


def test_a_second_manager_gives_up_and_leaves_the_socket_alone(home):
    second = subprocess.run(command(home, "access"), capture_output=True, text=True)
    assert second.returncode == 78
    assert second.stderr.endswith(f"ERROR access already runs in {home.path}.\n")
    assert raised(home, "NotFound", "").code() is grpc.StatusCode.NOT_FOUND


def test_managers_come_back_when_tmp_is_emptied(home):
    before = holders(home)
    shutil.rmtree(home.runtime)
    wait_for(lambda: holders(home) == before and len(list(home.runtime.glob("*.sock"))) == 2)
    wait_for(lambda: raised(home, "NotFound", "").code() is grpc.StatusCode.NOT_FOUND)


def test_a_client_prints_nothing_when_its_manager_stops(home):
    client = """
import os, signal, sys, grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc
from ccs.rpc.channels import channel
health = health_pb2_grpc.HealthStub(channel(sys.argv[1]))
try:
    for _ in health.Watch(health_pb2.HealthCheckRequest(), wait_for_ready=True):
        os.kill(int(sys.argv[2]), signal.SIGTERM)
except grpc.RpcError as error:
    print(error.code().name)
"""
    with subprocess.Popen(command(home, "campaigns")) as manager:
        words = [sys.executable, "-c", client, home.address("campaigns"), str(manager.pid)]
        result = subprocess.run(words, capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("UNAVAILABLE\n", "")
