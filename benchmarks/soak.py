"""Run real jobs by the thousand, and show each daemon's memory, descriptors and latency over time.

Exits with 1 unless all of them are flat. benchmarks/README.md has the method.
"""

import contextlib
import itertools
import os
import signal
import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import click
import psutil

from benchmarks import sites
from ccs import Client, Record, State
from ccs.admin import daemons
from ccs.rpc.channels import channel
from ccs.rpc.internal.agent_pb2 import ListAgentsRequest
from ccs.rpc.internal.agent_pb2_grpc import FleetStub
from tests.harness import LiveIsland, wait_for

_SINGLES, _ARRAY = 5, 45
"""A client submits so many single jobs and one such array, follows them, and leaves."""
_CLIENTS_AT_ONCE = 5
_TIME_LIMITS = 400
"""The planner remembers thousands. With a new one for each client, it would fill up to the end."""
_COLUMNS = 5


class Gauge(NamedTuple):
    name: str
    share: float
    amount: float
    """It is flat if it grows by no more than that share of itself, plus this."""

    def is_flat(self, samples: Sequence[float]) -> bool:
        early, late = early_and_late(samples)
        return late <= early * (1 + self.share) + self.amount


MEMORY = Gauge("Memory, MiB", 0.02, 2)
DESCRIPTORS = Gauge("File descriptors", 0, 2)
THREADS = Gauge("Threads", 0, 4)
LATENCY = Gauge("Latency, ms", 0.5, 0.5)
LEFTOVERS = Gauge("Left in the spool", 0, 0)


def early_and_late(samples: Sequence[float]) -> tuple[float, float]:
    """The medians of the second and the last quarter. Before those, caches fill."""
    quarter = len(samples) // 4
    return statistics.median(samples[quarter : 2 * quarter]), statistics.median(samples[-quarter:])


def _visit(island: LiveIsland, number: int) -> Iterator[None]:
    """No two submits have the same terms, so that a cache without a bound shows."""
    with Client(home=island.home.path) as client:
        limit = 60 + number % _TIME_LIMITS
        options = {"time": limit, "output": os.devnull, "label": {"visit": str(number)}}
        singles = [client.submit(["true"], name=f"j{n}", **options) for n in range(_SINGLES)]
        array = client.submit(["true"], array=range(_ARRAY), **options)
        client.why(array)
        client.list()
        yield
        assert client.wait(array).elements == {State.COMPLETED: _ARRAY}
        assert all(client.wait(job).state is State.COMPLETED for job in singles)
        client.story(singles[0])


def _load(island: LiveIsland, numbers: range) -> None:
    """Several clients' jobs wait at once, so that the node never idles."""
    open_visits: list[Iterator[None]] = []
    for number in numbers:
        open_visits.append(visit := _visit(island, number))
        next(visit)
        if len(open_visits) == _CLIENTS_AT_ONCE:
            next(open_visits.pop(0), None)
    for visit in open_visits:
        next(visit, None)


def _calls(
    island: LiveIsland, client: Client, fleet: FleetStub, job: Record
) -> dict[str, Callable[[], object]]:
    """For each daemon, a call that it answers."""
    return {
        "access": partial(client.list, all=True, newest=20),
        "planning": lambda: client.cancel(client.submit(["true"], hold=True)),
        "machine": partial(fleet.ListAgents, ListAgentsRequest()),
        "agent-here": lambda: list(client.output(job)),
        "island": partial(daemons.ask, island.home),
        "a job, submit to end": lambda: client.wait(client.submit(["true"], output=os.devnull)),
    }


def _sample(
    island: LiveIsland, processes: dict[str, psutil.Process]
) -> Iterator[tuple[Gauge, str, float]]:
    attempts = island.home.spool / "here" / "attempts"
    with contextlib.suppress(AssertionError):  # What stays is counted.
        wait_for(lambda: not (os.listdir(attempts) or processes["fork server"].children()), 10)
    yield LEFTOVERS, "agent-here", len(os.listdir(attempts))
    for name, process in processes.items():
        memory = process.memory_info()
        yield MEMORY, name, (memory.rss - memory.shared) / 2**20
        yield DESCRIPTORS, name, process.num_fds()
        yield THREADS, name, process.num_threads()


def soak(visits: int, rounds: int, probes: int = 21) -> dict[tuple[Gauge, str], list[float]]:
    """A sample after each round, on the idle island. It fails if a daemon is restarted."""
    series = defaultdict(list)
    with (
        sites.live_island(sites.WORKSTATION) as island,
        channel(island.home.address("machine")) as machine,
    ):
        client = island.client()
        job = client.wait(client.submit(["echo", "hello"], chdir=island.workdir))
        calls = _calls(island, client, FleetStub(machine), job)
        processes = sites.daemons(island)
        (processes["fork server"],) = processes["agent-here"].children()
        for first, end in itertools.pairwise(visits * n // rounds for n in range(rounds + 1)):
            _load(island, range(first, end))
            for name, call in calls.items():
                times = (sites.timed(call) for _ in range(probes))
                series[LATENCY, name].append(1000 * statistics.median(times))
            for gauge, name, value in _sample(island, processes):
                series[gauge, name].append(value)
            memory = ", ".join(f"{name} {series[MEMORY, name][-1]:.1f}" for name in processes)
            print(f"{end * (_SINGLES + _ARRAY):,} jobs have run. MiB: {memory}", file=sys.stderr)
    return series


@click.command(help=__doc__)
@click.option("--jobs", type=click.IntRange(200), default=100_000, show_default=True)
@click.option("--rounds", type=click.IntRange(4), default=20, show_default=True, help="Samples.")
def main(jobs: int, rounds: int) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no daemon stays behind.
    visits, began = -(-jobs // (_SINGLES + _ARRAY)), time.monotonic()
    series = soak(visits, rounds)
    shown = sorted({0, *(rounds * n // (_COLUMNS - 1) - 1 for n in range(1, _COLUMNS))})
    after = (f"{visits * (n + 1) // rounds * (_SINGLES + _ARRAY):,} jobs" for n in shown)
    print("|", " | ".join(["What", "Of", *after, "Verdict"]), "|")
    print("|---" * (len(shown) + 3) + "|")
    for (gauge, name), samples in sorted(series.items()):
        cells = [f"{samples[n]:.3g}" for n in shown]
        growth = "**grows**, from {:.3g} to {:.3g}".format(*early_and_late(samples))
        verdict = "flat" if gauge.is_flat(samples) else growth
        print("|", " | ".join([gauge.name, name, *cells, verdict]), "|")
    is_flat = all(gauge.is_flat(samples) for (gauge, _), samples in series.items())
    print(f"{'All is flat' if is_flat else 'NOT FLAT'}, after {time.monotonic() - began:.0f} s.")
    sys.exit(0 if is_flat else 1)


if __name__ == "__main__":
    main()
