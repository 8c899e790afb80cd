"""One seed: an island, a storm, and the calm after it."""

import asyncio
import contextlib
import gc
import multiprocessing
import os
import re
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import NamedTuple
from unittest.mock import patch

from tests.storm import sites
from tests.storm.bugs import BUGS
from tests.storm.checker import Checker
from tests.storm.daemons import Parties, simulated
from tests.storm.disk import Disk
from tests.storm.faults import Faults
from tests.storm.network import Network
from tests.storm.node import Node
from tests.storm.twin_engine import Twins
from tests.storm.users import Users
from tests.storm.world import Process, World

_CALM_SECONDS = 900


class Outcome(NamedTuple):
    seed: int
    failure: str | None
    story: list
    seen: Counter

    @property
    def text(self):
        lines = (f"{at:8.3f}  {who:<9} {text}" for at, who, text in self.story)
        return re.sub(r"\d{4}-\d\d-\d\dT([\d:]{8})Z", r"\1", "\n".join(lines))


def workers(count=1):
    """Processes for `run`. The order of a set of strings is part of a seed, so theirs is fixed."""
    with patch.dict(os.environ, PYTHONHASHSEED="0"):
        pool = ProcessPoolExecutor(
            count, multiprocessing.get_context("spawn"), _spare_the_collector
        )
        list(pool.map(int, range(count)))  # They start only when there is work.
    return pool


def _spare_the_collector():
    gc.freeze()
    gc.set_threshold(50_000)


def run(seed, bug=None, is_traced=False):
    world = World(seed)
    network, checker = Network(world, is_traced), Checker(world)
    checker.disk = Disk(world, checker.on_commit)
    with (
        simulated(world, network, partial(Twins, checker)),
        BUGS[bug]() if bug else contextlib.nullcontext(),
    ):
        weather = _Weather(world, network, checker)
        world.run(weather.process.create_task(weather.storm_and_calm()))
        outcome = Outcome(seed, world.failure, list(world.story), world.seen)
        weather.end()
    return outcome


class _Weather:
    def __init__(self, world, network, checker):
        island = sites.choose_island(world.random)
        world.tell("island", sites.describe(island))
        self._world, self._checker = world, checker
        self._nodes = [Node(world, node.name, checker) for node in island.nodes]
        self._parties = Parties(world, island, network, checker.disk, self._nodes)
        self._users = Users(world, self._parties, checker)
        self._faults = Faults(world, island, network, checker.disk, self._parties, self._users)
        self.process = Process(world, "the weather", self._parties.head)

    async def storm_and_calm(self):
        await self._storm()
        self._world.is_stormy = False
        self._world.tell("calm", "nothing goes wrong from here on")
        until = self._world.now + _CALM_SECONDS
        while unrest := self._unrest():
            if self._world.now > until:
                self._world.fail(f"The island does not come to rest: {unrest}.")
            self._users.tidy_up()
            await asyncio.sleep(3)

    def end(self):
        parties = [party.process for party in self._parties.all]
        for process in self.process, *parties, *(node.shepherds for node in self._nodes):
            process.kill()
        self._world.drain()

    async def _storm(self):
        random, users, faults = self._world.random, self._users, []

        def strike():
            faults.append(asyncio.create_task(self._faults.strike()))

        await asyncio.sleep(0.1)
        for _ in range(random.randint(0, 5)):
            users.submit()
        for _ in range(random.randint(10, 30)):
            random.choices(
                [users.submit, users.change, strike, users.change_accounts], [6, 6, 6, 1]
            )[0]()
            await asyncio.sleep(random.choice([0, 0.02, 1, 5]) * random.random())
        await asyncio.gather(*faults)

    def _unrest(self):
        """What is still to happen, if anything."""
        checker, link = self._checker, self._parties.link
        if self._users.unanswered:
            return f"{min(self._users.unanswered)} has no answer"
        for request in checker.unfinished:
            return f"{request.id} is {request.state} ({request.reason})"
        for node in self._nodes:
            if node.name not in checker.nodes or checker.nodes[node.name].out:
                return f"{node.name} is out of service"
            for shepherd in node.spool.values():
                return f"{node.name} still has {shepherd}"
        if not link.attached.is_set() or link.slots.starts:
            return "the access manager does not know that the plan is empty"
        return None
