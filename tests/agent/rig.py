"""A real agent and a real fleet, with the test in the place of the planning manager."""

import asyncio
import itertools
import os
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

from ccs.agent.spool import AttemptDirectory
from ccs.config.current_user import own_name
from ccs.config.home import Home
from ccs.managers.machine.fleet import Fleet
from ccs.model.machine import AgentKind, Gpu, Island, Node, Partition, Planning
from ccs.rpc.channels import channel
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal import work_pb2 as work
from ccs.rpc.internal.agent_pb2_grpc import FleetStub, add_FleetServicer_to_server
from ccs.rpc.server import Service
from ccs.rpc.v1.request_pb2 import Command


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "The condition never held."
        time.sleep(0.005)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class Rig:
    """With `local` nodes that run jobs, n1 and so on, and then `emulated` ones."""

    def __init__(self, path: Path, *, local=1, emulated=0, node_timeout=60, **settings):
        self.work = path / "work"
        self.work.mkdir()
        self.home = Home(path / "home")
        self.home.prepare()
        cpus, gpus = len(os.sched_getaffinity(0)), (Gpu("declared", 1024),) * 64
        nodes = [
            Node(f"n{n + 1}", "main", cpus, 1024, gpus, agent=AgentKind.LOCAL)
            if n < local
            else Node(f"n{n + 1}", "main", 1, 1024, agent=AgentKind.EMULATED)
            for n in range(local + emulated)
        ]
        planning = Planning(node_timeout=node_timeout)
        self.island = Island("rig", (Partition("main"),), tuple(nodes), planning, **settings)
        self.home.save_island(self.island)
        self.attempts = self.home.spool / "n1" / "attempts"

        self.finishes: dict[int, work.Finish] = {}
        self.up: set[str] = set()
        self.times_down = 0
        self.health: dict[str, str] = {}
        self.agents: dict[str, subprocess.Popen] = {}
        self._roles = [node.name for node in nodes[:local]] + ["--emulated"] * bool(emulated)
        self._ids = itertools.count(1)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever)
        self._channel = channel(self.home.address("machine"))
        self.stub = FleetStub(self._channel)

    def __enter__(self):
        self._thread.start()
        self._await(self._open())
        self.resync(down=[node.name for node in self.island.nodes])
        return self

    def __exit__(self, *_):
        for role in self.agents:
            self.kill_agent(role)
        attempts = list(map(AttemptDirectory, self.home.spool.glob("*/attempts/*")))
        for attempt in attempts:
            attempt.tell("kill")
        until(lambda: not any(attempt.is_attended() for attempt in attempts))
        self._channel.close()
        self._await(self._close())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        shutil.rmtree(self.home.runtime)

    @property
    def agent(self):
        return self.agents[self._roles[0]]

    def start_agent(self, prelude=":", role=None):
        """`prelude` is a shell command that sets the agent's surroundings."""
        role = role or self._roles[0]
        agent = [sys.executable, "-m", "ccs.agent", self.home.path, role]
        self.agents[role] = subprocess.Popen(
            ["/bin/sh", "-c", f'{prelude}; exec "$@"', "sh", *agent]
        )

    def start_agents(self):
        for role in self._roles:
            self.start_agent(role=role)
        self.until_up()
        return self

    def kill_agent(self, role=None):
        agent = self.agents[role or self._roles[0]]
        agent.kill()
        agent.wait()

    def restart_fleet(self):
        """The new one knows nothing until `resync`."""
        self._await(self._close())
        self._await(self._open())

    def until_up(self):
        until(lambda: len(self.up) == len(self.island.nodes))

    def attached(self):
        return list(self.stub.ListAgents(pb.ListAgentsRequest(), wait_for_ready=True).attached)

    def order(self, shell=None, *, limit=60, grace=30, seats=None, start=(), **command):
        """`shell` is the text of a script, and `start` has further fields of the order."""
        command = {
            "script": shell.encode() if shell else b"",
            "directory": bytes(self.work),
            "environment": [b"PATH=/usr/bin:/bin"],
            **command,
        }
        fields = {
            "attempt": work.Attempt(id=next(self._ids), number=1),
            "gone_by": int(time.time()) + 1 + limit + grace,
            **dict(start),
        }
        seats = seats or [work.Seat(node="n1", tasks=1, cores=[0])]
        return work.Start(
            command=Command(**command), seats=seats, limit=limit, grace=grace, **fields
        )

    def start(self, *args, **kwargs):
        order = self.order(*args, **kwargs)
        self.apply(starts=[order])
        return order

    def update(self, order, **fields):
        for name in fields:
            order.ClearField(name)
        order.MergeFrom(work.Start(**fields))
        self.apply(starts=[order])

    def run(self, *args, **kwargs):
        """The finish and the output."""
        order = self.start(*args, **kwargs)
        return self.finish(order), self.output(order)

    def finish(self, order):
        return until(lambda: self.finishes.get(order.attempt.id))

    def output(self, order):
        file = self.work / f"ccs-{order.attempt.id}.out"
        return file.read_bytes() if file.exists() else b""

    def pids(self, order, count):
        """For a job that prints that many, one to a line."""
        until(lambda: self.output(order).count(b"\n") >= count)
        return [int(word) for word in self.output(order).split()[:count]]

    def read(self, order, **fields):
        fields.setdefault("user", order.user or own_name())
        return self.stub.ReadOutput(work.Read(node="n1", id=order.attempt.id, **fields))

    def write(self, order, **fields):
        return self.stub.WriteInput(work.Write(node="n1", attempt=order.attempt, **fields))

    def apply(self, **orders):
        self._call(self._fleet.apply, work.Orders(**orders))

    def resync(self, down=(), **orders):
        self._call(self._fleet.resync, work.Orders(**orders), down)

    def _call(self, function, *args):
        async def call():
            function(*args)

        self._await(call())

    def _await(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _open(self):
        self._fleet = Fleet(self.island)
        self._service = Service("machine", self.home)
        add_FleetServicer_to_server(self._fleet, self._service.server)
        await self._service.start()
        self._tasks = [asyncio.create_task(task) for task in (self._fleet.watch(), self._listen())]

    async def _close(self):
        for task in self._tasks:
            task.cancel()
        await self._service.server.stop(None)

    async def _listen(self):
        while True:
            news = await self._fleet.news()
            self.finishes |= {finish.attempt.id: finish for finish in news.finishes}
            self.health |= {health.node: health.problem for health in news.health}
            self.up = self.up.union(news.nodes_up).difference(news.nodes_down)
            self.times_down += len(news.nodes_down)
