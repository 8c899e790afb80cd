import asyncio

from ccs.config.snapshot import to_json
from ccs.managers.machine.fleet import Fleet
from ccs.managers.machine.mapping_service import MappingService
from ccs.rpc.handshake import VERSION
from ccs.rpc.internal import agent_pb2, machine_pb2
from tests.engine.rig import whole_nodes


def test_the_orders_of_a_planner_that_has_since_been_replaced_start_nothing():
    island = whole_nodes(1)

    async def attach(service, sent_at, id):
        async def messages():
            start = {"attempt": {"id": id, "number": 1}, "seats": [{"node": "n1"}]}
            whole = {"island": to_json(island), "commit": {"orders": {"starts": [start]}}}
            yield machine_pb2.ToMachine(version=VERSION, sent_at=sent_at, **whole)

        async for _ in service.Attach(messages(), None):
            pass

    async def started():
        fleet = Fleet(island)
        service = MappingService(fleet)
        hello = agent_pb2.Hello(version=agent_pb2.PROTOCOL_VERSION, nodes=["n1"])
        await attach(service, sent_at=20, id=2)
        await attach(service, sent_at=10, id=1)
        return fleet.attach(agent_pb2.FromAgent(hello=hello)).running

    assert asyncio.run(started()) == {(2, 1, "")}
