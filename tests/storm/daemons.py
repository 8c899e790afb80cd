"""The daemons of ccs, started as their `__main__` does, but on the simulated world."""

import asyncio
import contextlib
import logging
import time
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import grpc

from ccs.agent.connection import uplink
from ccs.managers.access import planning_link as access
from ccs.managers.machine import fleet, remote_fleet
from ccs.managers.machine.mapping_service import MappingService
from ccs.managers.planning import inbox, loop, machine_link
from ccs.model.head import Member
from ccs.planner import replan
from ccs.rpc.internal.agent_pb2_grpc import RemoteFleetStub
from tests.storm import threads
from tests.storm.accounts import Accounts
from tests.storm.disk import Cancels
from tests.storm.network import Channel
from tests.storm.node import Agent
from tests.storm.world import Host, Process


class Party:
    """A daemon through all its lives. In place of the island manager, a timer restarts it."""

    def __init__(self, world, name, host, main):
        self.world, self.name, self.host = world, name, host
        self.process = None
        self._main = main
        self.start()

    def start(self):
        if not (self.process and self.process.is_alive):
            self.process = Process(self.world, self.name, self.host)
            self.process.create_task(self._main())


class Parties:
    def __init__(self, world, island, network, disk, nodes):
        self._island, self._network, self._disk = island, network, disk
        self.head = Host("head")
        self.accounts = Accounts()
        self.link = self.inbox_server = None
        """The access manager's link, and the planning manager's inbox server."""
        self.on_access_start = lambda: None
        self.access = Party(world, "access", self.head, self._access_manager)
        self.planning = Party(world, "planning", self.head, self._planning_manager)
        self.machine = Party(world, "machine", self.head, self._machine_manager)
        self.managers = [self.access, self.planning, self.machine]
        self.agents = {
            node: Party(world, f"agent {node.name}", node.host, partial(self._agent, node))
            for node in nodes
        }
        self.all = [*self.managers, *self.agents.values()]

    async def _access_manager(self):
        self.link = access.PlanningLink("planning")
        self.on_access_start()
        await self.link.run()

    async def _planning_manager(self):
        self.inbox_server = inbox.InboxServer()
        self._network.listen("planning", self.inbox_server.Attach)
        threads.Thread(self.planning.process, self._plan).start()

    def _plan(self):
        with contextlib.closing(self._disk.open()) as database:
            stores = database, Cancels(self._disk)
            loop.PlanningLoop(
                self._island,
                *stores,
                "machine",
                self.inbox_server,
                lambda *_: None,
                self.accounts.add_to,
            ).run()

    async def _machine_manager(self):
        agents = fleet.Fleet(self._island)
        home = SimpleNamespace(term_is_over=lambda: False)
        self._network.listen("machine", MappingService(agents).Attach)
        self._network.listen(
            "fleet", remote_fleet.RemoteFleet(home, self._island, agents, 1).Attach
        )
        await agents.watch()

    async def _agent(self, node):
        def admit(message):
            node.lease_until = message.lease_until

        runner, stub = Agent(node), RemoteFleetStub(Channel(self._network, "fleet"))
        while True:
            link = uplink.Uplink(runner)
            with contextlib.suppress(grpc.RpcError):
                await link.serve(stub.Attach(link.batches()), admit)
            await asyncio.sleep(0.1)


@contextlib.contextmanager
def simulated(world, network, make_engine):
    """All that is changed beneath ccs."""

    def thread(target, **_):
        return threads.Thread(world.current, target)

    keys = SimpleNamespace(member=lambda island, name: Member(name, key=name, joined=0))
    changes = [
        # The operating system.
        (time, "time", world.wall_clock),
        (time, "monotonic", lambda: world.now),
        (time, "sleep", threads.sleep),
        (uplink, "boot_time", lambda: world.now),
        (machine_link, "boot_time", lambda: world.now),
        (machine_link, "threading", SimpleNamespace(Thread=thread)),
        (machine_link, "SimpleQueue", threads.Queue),
        (inbox, "SimpleQueue", threads.Queue),
        (logging.getLogger("ccs"), "handlers", [_Log(world)]),
        (logging.getLogger("ccs"), "propagate", False),
        # gRPC, its certificates, and the config that agents are sent.
        (machine_link, "channel", partial(Channel, network)),
        (access, "aio_channel", partial(Channel, network)),
        (remote_fleet, "Keys", lambda home: keys),
        (remote_fleet.RemoteFleet, "_view", lambda *_: ""),
        # Some numbers: a short backlog is to have a tail and to pause too, and pings are dull.
        (loop, "_TAIL_SLICE", steps := world.random.choice([1, 2, 250])),
        (replan, "STEPS_BETWEEN_PAUSES", steps),
        (loop, "_CANCEL_SECONDS", 0.001),
        (loop, "_START_SECONDS", -1),
        (fleet, "_PINGS_PER_TIMEOUT", 4),
        # The same engine, but watched.
        (loop, "Engine", make_engine),
    ]
    with contextlib.ExitStack() as stack:
        for change in changes:
            stack.enter_context(patch.object(*change))
        yield


class _Log(logging.Handler):
    def __init__(self, world):
        super().__init__()
        self._world = world

    def emit(self, record):
        process = self._world.current
        if record.exc_info:  # ccs would recover from a fault of its own, but it must have none.
            process.report(record.exc_info[1])
        elif process.is_alive:
            self._world.tell(process.name, record.getMessage())
