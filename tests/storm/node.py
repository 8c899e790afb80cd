"""A node without processes. The real `Runner` obeys the orders, and models of shepherds act."""

import asyncio
import math
import time
from types import SimpleNamespace

from ccs.agent.node.runner import Attempt, Runner
from ccs.rpc.internal import work_pb2 as pb
from tests.storm.world import Host, Process


class Node:
    """What outlives an agent."""

    def __init__(self, world, name, checker):
        self.world, self.name, self.checker = world, name, checker
        self.host = Host(name)
        self.spool = {}
        self.is_complete = False
        self.lease_until = 0
        self.health = pb.Health(node=name)
        self.devices = pb.Devices(node=name)
        self.agent = None
        self.shepherds = Process(world, f"the shepherds of {name}", self.host)

    def set_health(self, problem):
        self.health = pb.Health(node=self.name, problem=problem)
        self.tell_agent(self.agent.on_health_check)

    def set_unusable_gpus(self, causes):
        self.devices = pb.Devices(node=self.name, unusable_gpus=causes)
        self.tell_agent(self.agent.on_health_check)

    def tell_agent(self, method, *arguments):
        if self.agent.process.is_alive:
            self.agent.process.call_soon(method, *arguments)

    def wipe_spool(self):
        """Its shepherds go on, until an agent finds them and kills them."""
        self.is_complete = False
        self.spool = {attempt: it for attempt, it in self.spool.items() if not it.finish}
        for shepherd in self.spool.values():
            shepherd.is_orphan, shepherd.is_recorded = True, False
        self.tell_agent(self.agent.repair)

    def lose_power(self):
        self.is_complete = False
        self.shepherds.kill()
        self.shepherds = Process(self.world, self.shepherds.name, self.host)
        for shepherd in list(self.spool.values()):
            if shepherd.finish is None:
                shepherd.end(outcome=pb.OUTCOME_LOST, reason="its node rebooted")


class Agent(Runner):
    """In the place of `LocalNode`. Like that, it knows only what it finds in the spool."""

    def __init__(self, node):
        super().__init__([node.name])
        self.process = node.world.current
        self._node, node.agent = node, self
        self._running = {attempt: it for attempt, it in node.spool.items() if not it.finish}
        self.finished = {attempt: it.finish for attempt, it in node.spool.items() if it.finish}
        self._is_complete = node.is_complete
        self.repair()

    @property
    def is_complete(self):
        return self._is_complete

    def mark_complete(self):
        self._is_complete = True
        self.repair()

    def repair(self):
        node = self._node
        if not self.process.is_alive:
            return
        for attempt, finish in self.finished.items():
            node.spool.setdefault(attempt, SimpleNamespace(finish=finish))
        for attempt, shepherd in self._running.items():
            node.spool[attempt], shepherd.is_recorded = shepherd, True
            if shepherd.is_orphan:
                shepherd.stop(grace=0)
        node.is_complete = self._is_complete

    @property
    def running(self):
        return self._running

    def report(self):
        ready = [it.order.attempt for it in self._running.values() if it.is_ready]
        return pb.Report(ready=ready, health=[self._node.health], devices=[self._node.devices])

    def start(self, order):
        attempt = Attempt.of(order.attempt)
        self._running[attempt] = self._node.spool[attempt] = Shepherd(self._node, order)

    def update(self, order):
        self._running[Attempt.of(order.attempt)].update(order)

    def stop(self, attempt):
        self._running[attempt].stop(grace=math.inf)

    def kill(self, attempt):
        self._running[attempt].stop(grace=0)

    def signal(self, attempt, number, only_if_caught):
        """These jobs take no notice."""

    def forget(self, attempt):
        super().forget(attempt)
        self._node.spool.pop(attempt, None)

    async def read(self, request):
        raise NotImplementedError

    write = read

    def on_health_check(self):
        self.on_report(pb.Report(health=[self._node.health], devices=[self._node.devices]))

    def on_ring(self, shepherd):
        if self._running.get(shepherd.attempt) is not shepherd:
            return
        if shepherd.finish:
            self._report(self._running.pop(shepherd.attempt).finish)
        else:
            self.on_report(pb.Report(ready=[shepherd.order.attempt]))


class Shepherd:
    """One attempt on one node: prolog, wait for the others, run, SIGTERM, SIGKILL, gone."""

    def __init__(self, node, order):
        self.node, self.order, self.attempt = node, order, Attempt.of(order.attempt)
        self.seat = next(seat for seat in order.seats if seat.node == node.name)
        self.has_command = order.seats[0].node == node.name
        self.is_ready = self.is_orphan = False
        self.is_recorded = True
        """Whether the spool names it. A repair restores that before it calls the spool whole."""
        self.finish = None
        self._world = node.world
        self._is_held = order.hold
        self._most_grace = None
        """Set once it is told to stop."""
        self._stirred = None
        node.shepherds.create_task(self._herd())

    def __str__(self):
        id, number, chore = self.attempt
        return f"{chore}{' for ' * bool(chore)}{id} (attempt {number})"

    def update(self, order):
        self.order = order
        self._is_held &= order.hold
        self._stir()

    def stop(self, grace):
        self._most_grace = grace if self._most_grace is None else min(grace, self._most_grace)
        self._stir()

    def end(self, **how):
        if self.is_orphan:
            how = {"outcome": pb.OUTCOME_LOST, "reason": "its node has lost its spool"}
            if not (self.is_recorded or self.node.agent.process.is_alive):
                self.node.spool.pop(self.attempt, None)
        ended = int(self.node.host.offset + self._world.now)
        self.finish = pb.Finish(attempt=self.order.attempt, ended=ended, **how)
        outcome = pb.Outcome.Name(self.finish.outcome).removeprefix("OUTCOME_").lower()
        code = f" with {self.finish.exit_code}" * self.finish.HasField("exit_code")
        self._world.tell(self.node.name, f"{self} is gone: {outcome}{code}")
        self.node.checker.on_gone(self)
        self._ring()

    async def _herd(self):
        world = self._world
        await asyncio.sleep(world.random.random() / 10)
        if not self.attempt.chore and world.mishap(0.01):
            unfit = {self.node.name: "the prolog failed"}
            return self.end(outcome=pb.OUTCOME_UNFIT, unfit=unfit, reason="the prolog failed")
        self.is_ready = True
        if self._is_held:
            self._ring()
        await self._wait(lambda: math.inf if self._is_held and not self._is_stopped else 0)
        how = {"outcome": pb.OUTCOME_EXITED, "stopped": True}
        if not (self._is_stopped or self._is_cut_off):
            how = await self._run()
        if self._is_cut_off:
            how = {"outcome": pb.OUTCOME_LOST, "reason": "its node lost touch with the head"}
        return self.end(**how)

    async def _run(self):
        world, began = self._world, self._world.now
        world.tell(self.node.name, f"{self} begins")
        self.node.checker.on_launch(self)
        needs = self._time_needed()
        await self._wait(lambda: 0 if self._is_stopped else began + min(needs, self._limit))
        if world.now >= began + needs:
            return {"outcome": pb.OUTCOME_EXITED, "exit_code": int(world.mishap(0.1))}

        outcome = pb.OUTCOME_EXITED if self._is_stopped else pb.OUTCOME_TIMED_OUT
        if world.random.random() < 0.5:  # It ignores SIGTERM.
            terminated = world.now
            gone_by = world.now + self.order.gone_by + self.order.overtime - time.time()
            await self._wait(lambda: min(terminated + self._grace, gone_by))
        if not self.order.leased and world.mishap(0.1):  # It is stuck in the kernel.
            await asyncio.sleep(world.random.uniform(1, 8))
        exit_code = 143 if self.has_command else None
        return {"outcome": outcome, "exit_code": exit_code, "stopped": self._is_stopped}

    @property
    def _limit(self):
        return self.order.limit + self.order.overtime

    def _time_needed(self):
        if not self.has_command:
            return math.inf
        overruns = self._world.mishap(0.05) or not self.attempt.chore
        return self.order.limit * self._world.random.uniform(0, 1.4 if overruns else 0.9)

    @property
    def _is_stopped(self):
        return self._most_grace is not None

    @property
    def _grace(self):
        return min(self.order.grace, self._most_grace) if self._is_stopped else self.order.grace

    @property
    def _lease_until(self):
        return self.node.lease_until if self.order.leased else math.inf

    @property
    def _is_cut_off(self):
        return self._lease_until <= self._world.now

    async def _wait(self, until):
        """Each order may change what `until` returns. The end of the lease ends any wait."""
        while (instant := min(until(), self._lease_until)) > self._world.now:
            self._stirred = self.node.shepherds.create_future()
            timer = self.node.shepherds.call_at(instant, self._stir)
            await self._stirred
            timer.cancel()

    def _stir(self):
        if self._stirred and not self._stirred.done():
            self._stirred.set_result(None)

    def _ring(self):
        self.node.tell_agent(self.node.agent.on_ring, self)
