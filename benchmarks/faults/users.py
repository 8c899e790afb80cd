"""The load: users who submit every kind of work through the SDK, and note what they were told."""

import contextlib
import itertools
import os
import random
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from benchmarks.faults.verify import Claim, Told
from ccs import CcsError, Client, State, Unreachable
from tests.harness import LiveIsland, wait_for

_USERS = 3
_RETRY_SECONDS = 0.4
_JOB = 'echo "$0.$CCS_ARRAY_INDEX" >> marks; sleep $1; exit $2'


class Users:
    def __init__(self, island: LiveIsland, pause_seconds: float) -> None:
        self.claims: list[Claim] = []
        self._island, self._pause_seconds = island, pause_seconds
        self._marks = island.workdir / "marks"
        self._marks.touch()
        self._numbers = itertools.count(1)
        self._clients = threading.local()

    @contextlib.contextmanager
    def at_work(self, seed: int) -> Iterator[None]:
        done = threading.Event()
        with ThreadPoolExecutor(_USERS) as pool:
            shifts = [pool.submit(self._work, f"{seed}/{n}", done) for n in range(_USERS)]
            try:
                yield
            finally:
                done.set()
        for shift in shifts:
            shift.result()

    def marks(self) -> list[str]:
        return self._marks.read_text().split()

    def has_run(self, claim: Claim) -> bool:
        return claim.marks[0] in self.marks()

    def job(self, seconds: float = 0, exit_code: int = 0, **options: Any) -> Claim:
        name = f"job{next(self._numbers)}"
        marks = [f"{name}.{index}" for index in options.get("array", [""])]
        command = ["sh", "-c", _JOB, name, f"{seconds:.2f}", str(exit_code)]
        where = {"chdir": self._island.workdir, "output": os.devnull}
        with self._asking(claim := Claim(name, marks, exit_code)):
            claim.id = self._client.submit(command, name=name, time="5m", **where, **options).id
        return claim

    def campaign(self) -> Claim:
        name = f"campaign{next(self._numbers)}"
        step = {"name": "mark", "range": "1-20", "command": f"echo {name}.{{item}} >> marks"}
        pilots = {"max": 1, "cpus": 2, "logs": ".", "scratch": "."}
        description = {"name": name, "out": name, "steps": [step], "pilots": pilots}
        with self._asking(claim := Claim(name, [f"{name}.{item}" for item in range(1, 21)])):
            self._client.campaigns.create(description, directory=self._island.workdir)
        if claim.told is Told.REFUSED:  # It takes several calls, and any may have been refused.
            claim.told = Told.NOTHING
        return claim

    def _work(self, seed: str, done: threading.Event) -> None:
        draw = random.Random(seed)

        def job(**options: Any) -> Claim:
            return self.job(draw.uniform(0, 3), draw.choice((0, 0, 3)), **options)

        deeds: dict[Callable[[], object], int] = {
            job: 30,
            lambda: job(requeue=3): 20,
            lambda: job(array=range(4)): 10,
            lambda: job(nodes=2, tasks=2): 10,
            lambda: job(after_any=[id] if (id := job().id) else []): 10,
            lambda: self._release(job(hold=True)): 7,
            lambda: self._cancel(job(hold=True)): 7,
            self._reserve: 4,
            self.campaign: 1,
        }
        while not done.wait(draw.uniform(0, 2 * self._pause_seconds)):
            draw.choices(list(deeds), list(deeds.values()))[0]()

    def _reserve(self) -> None:
        number = next(self._numbers)
        at = timedelta(days=1, minutes=2 * number)
        with self._asking(claim := Claim(f"reservation{number}", [])):
            receipt = self._client.reserve(name=claim.name, cpus=1, time="1m", at=at)
            claim.id, claim.start = receipt.id, receipt.start

    def _release(self, claim: Claim) -> None:
        self._insist(claim, self._client.release)

    def _cancel(self, claim: Claim) -> None:
        claim.cancelled = True
        self._insist(claim, self._client.cancel)

    def _insist(self, claim: Claim, change: Callable[[int], object]) -> None:
        """Only until it is acknowledged, so that a change that is lost after that shows."""

        def attempt() -> bool:
            with contextlib.suppress(CcsError):
                if self._client.get(claim.id).state is State.HELD:
                    change(claim.id)
                return True
            time.sleep(_RETRY_SECONDS)
            return False

        if claim.id:
            wait_for(attempt, 120)

    @contextlib.contextmanager
    def _asking(self, claim: Claim) -> Iterator[None]:
        self.claims.append(claim)
        try:
            yield
            claim.told = Told.ACKNOWLEDGED
        except Unreachable:
            pass
        except CcsError as error:
            claim.told, claim.why = Told.REFUSED, str(error)

    @property
    def _client(self) -> Client:
        """Each thread has its own connection."""
        if not hasattr(self._clients, "own"):
            self._clients.own = self._island.client()
        return self._clients.own
