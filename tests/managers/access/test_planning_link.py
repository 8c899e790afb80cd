"""The access manager's link to the planning manager's real inbox server."""

import asyncio

import grpc
import pytest

from ccs.managers.access import planning_link
from ccs.managers.access.planning_link import PlanningLink
from ccs.managers.planning.inbox import InboxServer
from ccs.model.errors import Unreachable
from ccs.rpc.internal import planning_pb2 as pb
from ccs.rpc.internal.planning_pb2_grpc import add_PlanningServicer_to_server


def test_calls_go_down_a_cycle_at_a_time_and_those_made_together_stay_so():
    async def cycles(sizes):
        inbox_server, server = InboxServer(), grpc.aio.server()
        add_PlanningServicer_to_server(inbox_server, server)
        link = PlanningLink(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
        await server.start()
        running = asyncio.create_task(link.run())
        caller = await asyncio.to_thread(inbox_server.inbox.get, timeout=30)
        caller.send(pb.Update(reset=True))
        await link.attached.wait()
        groups = ([pb.UserCall() for _ in range(size)] for size in sizes)
        answered, seen = asyncio.gather(*map(link.call_together, groups)), []
        while sum(seen) < sum(sizes):
            batch = await asyncio.to_thread(inbox_server.inbox.get, timeout=30)
            assert inbox_server.inbox.empty()
            seen.append(len(batch))
            caller.send(pb.Update(replies=[pb.Reply(number=it.call.number) for it in batch]))
        assert list(map(len, await answered)) == sizes
        running.cancel()
        await server.stop(0)
        return seen

    assert asyncio.run(cycles([100, 100, 1, 1000, 1, 1])) == [200, 1001, 2]


def test_a_planner_that_is_still_recovering_hears_of_changed_accounts(monkeypatch):
    monkeypatch.setattr(planning_link, "_PATIENCE_SECONDS", 0)

    async def heard():
        inbox_server, server = InboxServer(), grpc.aio.server()
        add_PlanningServicer_to_server(inbox_server, server)
        link = PlanningLink(f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}")
        await server.start()
        running = asyncio.create_task(link.run())
        await asyncio.to_thread(inbox_server.inbox.get, timeout=30)
        with pytest.raises(Unreachable):
            await link.call(pb.UserCall(accounts_changed={}))
        batch = await asyncio.to_thread(inbox_server.inbox.get, timeout=30)
        running.cancel()
        await server.stop(0)
        return [it.call.HasField("accounts_changed") for it in batch]

    assert asyncio.run(heard()) == [True]
