"""Campaigns, on islands that this starts and ends. Run it on an idle machine.

    python benchmarks/campaigns.py [rate] [million] [pipeline]

rate      trivial tasks a second, beside xargs, GNU Parallel and Dask, where they are installed
million   the time to create a million tasks, and the service's peak memory
pipeline  an enzyme design's three steps on four nodes, beside the lower bound
"""

import contextlib
import importlib.util
import os
import random
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

import ccs
from ccs.config.home import Home
from ccs.config.locks import holders

CCS = [sys.executable, "-m", "ccs"]
CORES = len(os.sched_getaffinity(0))
TASKS = 20_000
SLOW_PEERS_TASKS = 4_000
FOUR_NODES = '[[nodes]]\nnames = "n[1-4]"\ncpus = 1\nmemory = "1G"\nagent = "local"\n'
MATCHES = (18, 2, 64, 7, 1, 110, 27, 4, 42, 11)
"""How many designs follow from each of the ten scaffolds: 286 in all."""

DASK = """
import subprocess, sys, time
from distributed import Client
def true(number): subprocess.run(["true"])
if __name__ == "__main__":
    tasks, cores = map(int, sys.argv[1:])
    where = {"host": "127.0.0.1", "dashboard_address": None}
    with Client(n_workers=cores, threads_per_worker=1, **where) as client:
        began = time.monotonic()
        client.gather(client.map(true, range(tasks)))
        print(time.monotonic() - began)
"""


@contextlib.contextmanager
def island(config: str | None = None) -> Iterator[Home]:
    """With its campaign service running, and its directory as the current one."""
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        for name in [name for name in os.environ if name.startswith("CCS_")]:
            del os.environ[name]
        os.environ["CCS_HOME"] = f"{directory}/home"
        Path("island.toml").write_text(config or "")
        run(*CCS, "up", *(["--config", "island.toml"] if config else []))
        try:
            run(*CCS, "campaign", "ls")
            yield Home(f"{directory}/home")
        finally:
            run(*CCS, "down", "--kill")


def run(*command: object, input: str = "") -> str:
    done = subprocess.run(list(map(str, command)), input=input, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command} failed: {done.stdout}{done.stderr}")
    return done.stdout


def cpu_seconds(home: Home | None) -> float:
    """Of the commands that have ended here, and of an island's daemons and jobs."""
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    if home:
        seconds += sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in holders(home).values())
        with ccs.Client() as client:
            jobs = [client.wait(job) for job in client.list(all=True)]
        seconds += sum(job.cpu_time.total_seconds() for job in jobs if job.cpu_time)
    return seconds


def timed(*command: object, input: str = "", home: Home | None = None) -> tuple[float, float, str]:
    cpu, began = cpu_seconds(home), time.monotonic()
    output = run(*command, input=input)
    return time.monotonic() - began, cpu_seconds(home) - cpu, output


def rate() -> None:
    def numbers(tasks: int) -> str:
        return "".join(f"{number}\n" for number in range(tasks))

    rows = {
        "xargs -P": (TASKS, *timed("xargs", f"-P{CORES}", "-n1", "true", input=numbers(TASKS))[:2])
    }
    with island() as home:
        farm = ("map", "--range", f"1-{TASKS}", "--wait", "--", "true", "{item}")
        rows["ccs map"] = (TASKS, *timed(*CCS, *farm, home=home)[:2])
        assert len(os.listdir("results")) == TASKS
        few = SLOW_PEERS_TASKS
        if shutil.which("parallel"):
            line = ("parallel", f"-j{CORES}", "true")
            rows["GNU Parallel"] = (few, *timed(*line, input=numbers(few))[:2])
        if importlib.util.find_spec("distributed"):
            Path("peer.py").write_text(DASK)
            _, cpu, seconds = timed(sys.executable, "peer.py", few, CORES)
            rows["Dask"] = (few, float(seconds), cpu)
    print(
        f"`true` on {CORES} cores{'tasks':>10}{'a second':>10}{'of xargs':>10}{'CPU ms each':>13}"
    )
    for name, (tasks, seconds, cpu) in rows.items():
        share = tasks / seconds / (TASKS / rows["xargs -P"][1])
        print(
            f"{name:17}{tasks:10,}{tasks / seconds:10,.0f}{share:10.2f}{1000 * cpu / tasks:13.2f}"
        )


def million() -> None:
    with island() as home:
        Path("ids.txt").write_text("".join(f"{number}\n" for number in range(1_000_000)))
        service = psutil.Process(holders(home)["campaigns"])
        own, began = cpu_seconds(None) + sum(service.cpu_times()[:2]), time.monotonic()
        run(*CCS, "map", "--input", "ids.txt", "--lines", 1, "--", "sleep", "600")
        seconds, cpu = (
            time.monotonic() - began,
            cpu_seconds(None) + sum(service.cpu_times()[:2]) - own,
        )
        with ccs.Client() as client:
            assert client.campaigns.get(1).tasks.total == 1_000_000
        status = Path(f"/proc/{service.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].split()[0]) / 1024
    print(
        f"A million tasks: {seconds:.1f} s, {cpu:.1f} s of CPU; the service's peak: {peak:.0f} MiB"
    )


def scaffolds() -> list[tuple[float, float, list[float]]]:
    """The seconds of matching, of cleaning, and of each design."""
    luck = random.Random(1)
    return [
        (
            round(0.1 + matches * luck.uniform(0.02, 0.08), 2),
            round(luck.uniform(0.02, 0.1), 2),
            [round(min(3, luck.lognormvariate(-0.8, 0.8)), 2) for _ in range(matches)],
        )
        for matches in MATCHES
    ]


def lower_bound(*, split: bool) -> float:
    """All work spread evenly, or else the longest chain."""
    work = sum(match + clean + sum(designs) for match, clean, designs in scaffolds())
    chains = (
        match + clean + (max if split else sum)(designs) for match, clean, designs in scaffolds()
    )
    return max(work / 4, *chains)


def pipeline() -> None:
    # Each file has the seconds of its tasks as lines. A step sleeps for the first, and hands on.
    step = "read seconds; sleep $seconds; cat"
    with island(FOUR_NODES), ccs.Client() as client:
        for number, (match, clean, designs) in enumerate(scaffolds()):
            Path(f"{number}.pdb").write_text("".join(f"{it}\n" for it in (match, clean, *designs)))
        for split in (True, False):
            steps = [
                {"name": "match", "glob": "*.pdb", "command": step},
                {"name": "clean", "after": "match", "command": step},
                {"name": "design", "after": "clean", "command": "sleep $(cat)"},
            ]
            steps[-1] |= {"lines": 1} if split else {}
            began = time.monotonic()
            done = client.campaigns.wait(client.campaigns.create({"steps": steps}))
            seconds, bound = time.monotonic() - began, lower_bound(split=split)
            assert done.state == "done"
            shape = ", ".join(str(step.tasks.done) for step in done.steps)
            print(f"{shape} tasks: {seconds:.1f} s, {seconds / bound - 1:.1%} over {bound:.1f} s")


if __name__ == "__main__":
    benchmarks = {each.__name__: each for each in (rate, million, pipeline)}
    if not set(sys.argv[1:]) <= benchmarks.keys():
        sys.exit(__doc__)
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
