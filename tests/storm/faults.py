"""What goes wrong. Each fault is a coroutine that does its harm, waits, and lets things heal."""

import asyncio
import contextlib
from copy import copy

from ccs.model.time import HOUR
from tests.storm.sites import NAMES, NODE_TIMEOUT

STEPS = (
    *("call", "propose", "verify", "commit", "committed", "adopt", "order", "answer"),
    *("finish", "news", "forget", "recover"),
)
FAULTS = (
    *("crash", "crash_at_step", "freeze", "break_stream", "stall_stream", "cut_off"),
    *("power_cut", "head_reboots", "clock_jumps", "an_hour_is_lost", "disk_fills"),
    *("drain", "falls_ill", "gpu_is_lost", "reload", "diskless_reboot", "spool_is_wiped"),
)


class Faults:
    def __init__(self, world, island, network, disk, parties, users):
        self._world, self._random = world, world.random
        self._island, self._network, self._disk = island, network, disk
        self._parties, self._users = parties, users
        self._kinds = ["crash_at_step", *self._random.sample(FAULTS, self._random.randint(2, 5))]

    async def strike(self):
        kind = self._random.choice(self._kinds)
        self._world.seen[f"fault: {kind}"] += 1
        await getattr(self, kind)()

    async def crash(self):
        party = self._any_party()
        self._tell(f"{party.name} is killed")
        party.process.kill()
        await self._restart(party)

    async def crash_at_step(self):
        party, step = self._any_party(), self._random.choice(STEPS)
        sprung = asyncio.Event()

        def spring():
            self._tell(f"{party.name} is killed at the step {step!r}")
            self._world.seen.update([f"crash of: {party.name.split()[0]}", f"crash at: {step}"])
            party.process.kill()
            sprung.set()

        self._world.traps[step] = spring
        if step == "recover":
            await self.reload()
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(sprung.wait(), 10)
        if self._world.traps.get(step) is spring:
            del self._world.traps[step]
        if sprung.is_set():
            await self._restart(party)

    async def freeze(self):
        process = self._any_party().process
        if process.is_alive:
            self._tell(f"{process.name} is stopped")
            process.stop()
            await self._a_while()
            self._tell(f"{process.name} goes on")
            process.resume()

    async def break_stream(self):
        if self._network.streams:
            stream = self._random.choice(self._network.streams)
            self._tell(f"{stream} breaks")
            stream.end(True, self._random.uniform(0, 2), self._random.uniform(0, 2))

    async def stall_stream(self):
        if self._network.streams:
            stream, seconds = self._random.choice(self._network.streams), self._seconds()
            self._tell(f"{stream} stalls for {seconds:.1f} s")
            stream.stall(seconds)

    async def cut_off(self):
        node = self._any_node()
        self._tell(f"{node.name} is cut off")
        node.host.is_cut_off = True
        self._silence(node)
        await self._a_while()
        self._tell(f"{node.name} can be reached again")
        node.host.is_cut_off = False
        self._network.connect_the_waiting()

    async def power_cut(self, has_disk=True):
        node = self._any_node()
        self._tell(f"{node.name} loses power{'' if has_disk else ', and its spool'}")
        self._silence(node)
        self._parties.agents[node].process.kill()
        node.lose_power()
        if not has_disk:
            node.wipe_spool()
        await self._restart(self._parties.agents[node])

    async def diskless_reboot(self):
        await self.power_cut(has_disk=False)

    async def spool_is_wiped(self):
        node = self._any_node()
        self._tell(f"the spool of {node.name} is wiped")
        node.wipe_spool()
        if self._random.random() < 0.5:  # Before it has noticed.
            self._tell(f"agent {node.name} is killed")
            self._parties.agents[node].process.kill()
            await self._restart(self._parties.agents[node])

    async def head_reboots(self):
        self._tell("the head reboots")
        for party in self._parties.managers:
            party.process.kill()
        await asyncio.gather(*map(self._restart, self._parties.managers))

    async def clock_jumps(self):
        host = self._random.choice([self._parties.head, self._parties.head, self._any_node().host])
        seconds = self._random.choice([-1, 1]) * self._seconds()
        self._tell(f"the clock of {host.name} jumps by {seconds:+.1f} s")
        self._world.seen[f"clock: {'forward' if seconds > 0 else 'back'}"] += 1
        host.offset += seconds

    async def an_hour_is_lost(self):
        self._tell("all clocks jump by an hour, as after a laptop's sleep")
        for host in self._parties.head, *(node.host for node in self._parties.agents):
            host.offset += HOUR

    async def disk_fills(self):
        self._tell("the disk is full")
        self._disk.is_full = True
        for _ in range(2):
            await asyncio.sleep(self._random.uniform(0, 1.5))
            self._users.change("cancel")
        self._tell("the disk has room again")
        self._disk.is_full = False

    async def drain(self):
        names, now = [self._random.choice(NAMES)], self._random.random() < 0.5
        self._users.call("root", "drain", names=names, reason="a fan", now=now)
        await self._a_while()
        self._users.call("root", "resume", names=names)

    async def falls_ill(self):
        node = self._any_node()
        self._tell(f"{node.name} fails its health check")
        node.set_health("it is too hot")
        await self._a_while()
        self._tell(f"{node.name} passes its health check")
        node.set_health("")

    async def gpu_is_lost(self):
        node = self._any_node()
        self._tell(f"GPU 0 of {node.name} is lost, if there is one")
        node.set_unusable_gpus({0: "is lost"})
        await self._a_while()
        self._tell(f"GPU 0 of {node.name} is back")
        node.set_unusable_gpus({})

    async def reload(self):
        if self._parties.inbox_server:
            self._tell("the config is reloaded")
            self._parties.inbox_server.inbox.put(copy(self._island))

    def _silence(self, node):
        """Nobody closes its stream. Each end finds out by its own keepalive."""
        for stream in [it for it in self._network.streams if it.client.host is node.host]:
            stream.end(True, client_hears_in=6, server_hears_in=15)

    async def _restart(self, party):
        await self._a_while()
        self._tell(f"{party.name} starts")
        party.start()

    def _any_party(self):
        parties = self._parties
        agent = parties.agents[self._any_node()]
        return self._random.choice([*parties.managers, parties.planning, agent])

    def _any_node(self):
        return self._random.choice(list(self._parties.agents))

    def _seconds(self):
        """Mostly a moment, but also about as long as it takes for a node to count as down."""
        least, most = self._random.choice([(0, 0.03), (0, 0.2), (0.8, 1.6)])
        return NODE_TIMEOUT * self._random.uniform(least, most)

    async def _a_while(self):
        await asyncio.sleep(self._seconds())

    def _tell(self, text):
        self._world.tell("fault", text)
