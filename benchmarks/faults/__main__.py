"""Keep an island under load through SIGKILLs, SIGSTOPs, a full disk and restarts of PostgreSQL.

Exits with 1 unless every acknowledged request is accounted for. It needs root, to mount the disk.
"""

import contextlib
import os
import random
import shutil
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import click

from benchmarks.faults.inject import Strikes
from benchmarks.faults.users import Users
from benchmarks.faults.verify import KINDS, Finding, Told, reckon
from benchmarks.figure import seconds
from ccs import CampaignState, Client, Kind
from tests.disk import Disk, small_disk
from tests.harness import LiveIsland, wait_for
from tests.peers.postgres import Postgres, running_postgres

_DISK_MIB = 128
_CALM_SECONDS = 120
_CONFIG = """
name = "faults"

[[nodes]]
names = "n[1-2]"
cpus = 32
memory = "32G"
gpus = 0
agent = "local"
"""


@contextlib.contextmanager
def _site(directory: Path, store: str) -> Iterator[tuple[LiveIsland, Disk, Postgres | None]]:
    """The home and PostgreSQL's tables are on the small disk. The jobs' marks are not."""
    island, config, postgres = LiveIsland(directory), _CONFIG, None
    with contextlib.ExitStack() as stack:
        disk = stack.enter_context(small_disk(island.home.path, _DISK_MIB))
        if store == "postgres":
            postgres = stack.enter_context(running_postgres())
            url = postgres.new_database()
            postgres.keep_tables_in(island.home.path / "tables", url)
            config += f'[head]\ndatabase = "{url}"\n'
        stack.callback(island.end)
        stack.callback(shutil.copytree, island.home.logs, directory / "logs")
        island.up(config)
        yield island, disk, postgres


def _programme(
    strikes: Strikes, draw: random.Random, signals: int, *others: Callable[[], None]
) -> list[Callable[[], None]]:
    programme = list(others)
    while signals:
        burst = min(draw.randint(1, 4), signals)
        programme.append(partial(strikes.signals, burst))
        signals -= burst
    draw.shuffle(programme)
    return programme


def _is_calm(client: Client) -> bool:
    time.sleep(0.2)
    jobs = (record for record in client.list() if record.kind is Kind.JOB)
    return all(job.state == "held" for job in jobs) and all(
        campaign.state is CampaignState.DRAFT for campaign in client.campaigns.list()
    )


def _report(users: Users, strikes: Strikes, findings: list[Finding]) -> None:
    def listed(counts: Counter[str]) -> str:
        return ", ".join(f"{number:,} {name}" for name, number in sorted(counts.items()))

    signals, victims = (Counter(key[n] for key in strikes.sent.elements()) for n in (0, 1))
    pauses, kinds = strikes.recoveries, Counter(finding.kind for finding in findings)
    refusals = Counter(claim.why for claim in users.claims if claim.told is Told.REFUSED)
    rows = {
        "Signals": listed(signals),
        "Sent to": listed(victims),
        "Requests": listed(Counter(claim.told for claim in users.claims)),
        "Jobs and tasks that ran": f"{len(users.marks()):,}",
        "From a fault's end until a new job ran": f"{seconds(statistics.median(pauses))} "
        f"in the median, {seconds(max(pauses))} at most",
        **{kind.capitalize(): str(kinds[kind]) for kind in KINDS},
    }
    print("| What | Result |\n|---|---|")
    print(*(f"| {what} | {result} |" for what, result in rows.items()), sep="\n")
    for why, times in refusals.most_common(5):
        print(f"Refused {times} times: {why}")
    for finding in findings[:20]:
        print(f"{finding.kind.capitalize()}: {finding.detail}")


def _run(
    directory: Path, store: str, signals: int, seed: int, pause: float, sabotage: bool
) -> list[Finding]:
    with _site(directory, store) as (island, disk, postgres):
        users, draw = Users(island, pause), random.Random(seed)
        strikes = Strikes(island, users, draw)
        others = [strikes.sabotage if sabotage else partial(strikes.full_disk, disk)]
        if postgres:
            others += [partial(strikes.restart, postgres, crash=crash) for crash in (False, True)]
        users.campaign()  # So that its service is among the daemons.
        with users.at_work(seed):
            for strike in _programme(strikes, draw, signals, *others):
                strike()
                strikes.recover()
        client = island.client()
        with contextlib.suppress(AssertionError):  # What is stuck will be found to be lost.
            wait_for(lambda: _is_calm(client), _CALM_SECONDS)
        findings = reckon(users.claims, users.marks(), client.list(all=True))
        _report(users, strikes, findings)
        return findings


@click.command(help=__doc__)
@click.option("--store", type=click.Choice(["postgres", "sqlite"]), default="postgres")
@click.option("--signals", type=click.IntRange(0), default=200, show_default=True)
@click.option("--seed", default=1, show_default=True, help="For the faults and the load.")
@click.option("--pause", default=0.4, show_default=True, help="Mean seconds between submits.")
@click.option("--sabotage", is_flag=True, help="Delete what the island knows. It must then fail.")
def main(store: str, signals: int, seed: int, pause: float, sabotage: bool) -> None:
    if os.geteuid():
        raise click.UsageError("It needs root, to mount a small disk.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that no daemon stays behind.
    directory, began = Path(tempfile.mkdtemp(prefix="ccs-faults-")), time.monotonic()
    directory.chmod(0o711)  # For PostgreSQL's user.
    print(f"If it fails, the logs and marks stay in {directory}.", file=sys.stderr)
    findings = _run(directory, store, signals, seed, pause, sabotage)
    print(f"{'FAILED' if findings else 'Passed'}, after {seconds(time.monotonic() - began)}.")
    if sabotage or not findings:
        shutil.rmtree(directory)
    sys.exit(1 if findings else 0)


if __name__ == "__main__":
    main()
