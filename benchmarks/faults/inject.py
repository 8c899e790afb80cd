"""The faults. After each, the island must run a new job before the next one comes."""

import contextlib
import os
import random
import shutil
import signal
import time
from collections import Counter
from functools import partial

import psutil
from sqlalchemy import delete

from benchmarks import sites
from benchmarks.faults.users import Users
from benchmarks.faults.verify import Told
from ccs.agent.spool import AttemptDirectory
from ccs.managers.island import processes
from ccs.store.database import Database
from ccs.store.lease import LEASE_SECONDS
from ccs.store.tables import requests
from tests.disk import Disk
from tests.harness import LiveIsland, wait_for
from tests.peers.postgres import Postgres

_PATIENCE_SECONDS = 180
_LEFT_STOPPED = 0.06
"""Of the stopped daemons, so many are never continued: the island has to replace them."""


class Strikes:
    def __init__(self, island: LiveIsland, users: Users, draw: random.Random) -> None:
        self._island, self._users, self._draw = island, users, draw
        self.sent: Counter[tuple[str, str]] = Counter()
        """By signal and daemon."""
        self.recoveries: list[float] = []

    def signals(self, count: int) -> None:
        """In quick succession, so that some hit a daemon that is still recovering."""
        to_continue = []
        for left in reversed(range(count)):
            number = self._draw.choice((signal.SIGKILL, signal.SIGSTOP))
            victim = wait_for(partial(self._send, number), _PATIENCE_SECONDS)
            if number is signal.SIGSTOP and self._draw.random() > _LEFT_STOPPED:
                to_continue.append(victim)
            time.sleep(self._draw.uniform(0, 0.5) if left or to_continue else 0)
        for victim in to_continue:
            time.sleep(self._draw.uniform(0, 0.7))
            with contextlib.suppress(psutil.NoSuchProcess):
                victim.resume()

    def full_disk(self, disk: Disk) -> None:
        """Jobs end, requests are refused and daemons are killed while it is full."""
        ending = self._users.job(seconds=3, exit_code=7, requeue=3)
        wait_for(lambda: self._users.has_run(ending), _PATIENCE_SECONDS)
        disk.fill()
        wait_for(lambda: self._users.job().told is Told.REFUSED, _PATIENCE_SECONDS)
        time.sleep(4)
        for name, pid in self._island.pids().items():
            if name != "island":
                with contextlib.suppress(ProcessLookupError):  # The full disk may have ended it.
                    os.kill(pid, signal.SIGKILL)
        time.sleep(3)
        disk.free()

    def restart(self, postgres: Postgres, *, crash: bool) -> None:
        """After a crash it stays away for longer than the head's lease."""
        postgres.stop(signal.SIGQUIT if crash else signal.SIGINT)
        time.sleep(LEASE_SECONDS + 2 if crash else 0)
        postgres.start()

    def sabotage(self) -> None:
        """What no island survives: a request is deleted, and a spool lies about being complete."""
        running, waiting = self._users.job(seconds=3), self._users.job(not_before="+4m")
        wait_for(lambda: self._users.has_run(running), _PATIENCE_SECONDS)
        home = self._island.home
        while daemons := processes.find_daemons(home):
            processes.kill(daemons)
        (attempt,) = home.spool.glob(f"*/attempts/{running.id}.1")
        wait_for(lambda: not AttemptDirectory(str(attempt)).is_attended(), _PATIENCE_SECONDS)
        for directory in *home.spool.glob("*/attempts/*"), *home.spool.glob("*/given/*"):
            shutil.rmtree(directory) if directory.is_dir() else directory.unlink()
        database = Database.for_writing(home, "planning")
        with contextlib.closing(database), database.writing() as connection:
            connection.execute(delete(requests).where(requests.c.id == waiting.id))

    def recover(self) -> None:
        """Only the island manager is started from outside, as systemd would."""
        began, probe = time.monotonic(), None
        while not (probe and self._users.has_run(probe)):
            if time.monotonic() > began + _PATIENCE_SECONDS:
                raise TimeoutError(f"The island ran no job for {_PATIENCE_SECONDS} s.")
            time.sleep(0.05)
            manager = self._island.pids().get("island")
            if not manager or _is_down(manager):
                self._island.ccs("up", check=False)
            elif not (probe and probe.id):
                probe = self._users.job()
        self.recoveries.append(time.monotonic() - began)

    def _send(self, number: signal.Signals) -> psutil.Process | None:
        """To one of the daemons that are there. None if it has just gone."""
        with contextlib.suppress(psutil.NoSuchProcess):
            if daemons := sorted(sites.daemons(self._island).items()):
                name, victim = self._draw.choice(daemons)
                victim.send_signal(number)
                self.sent[number.name, name] += 1
                return victim
        return None


def _is_down(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True
