"""How fast whole logs are simulated with conservative backfilling, beside pyss.

    python -m benchmarks simulate --log LOG --pyss 'python2 -O pyss/src/run_simulator.py'

Both times are CPU seconds, and include reading the log and summing the figures.
"""

import resource
import shlex
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence

from benchmarks.figure import Figure, seconds, times
from benchmarks.planning import cpu_seconds
from ccs.simulator import experiment
from ccs.simulator.logs.reading import read_log
from ccs.simulator.machine import fitting, processors_of
from ccs.simulator.scenario import Method, Scenario
from ccs.simulator.synthetic import synthetic
from ccs.simulator.workload import Job, Remarks, Workload


def simulate(scale: float, logs: Sequence[str] = (), pyss: str | None = None) -> Iterator[Figure]:
    """The target is for real logs. Without any, it takes synthetic jobs."""
    for log in logs:
        yield _beside_pyss(log, pyss)
    if not logs:
        jobs = round(10_000 * scale)
        taken = cpu_seconds(_conservative, synthetic(jobs))
        what = f"`simulate --no-forecasts`, conservative, {jobs:,} synthetic jobs"
        yield Figure(what, "", seconds(taken), "pyss: skipped, as --log is not given")


def _conservative(workload: Workload) -> None:
    processors = processors_of(workload)
    scenario = Scenario(processors=processors, scheduler=Method.CONSERVATIVE, policy="fcfs")
    experiment.simulate(experiment.Run(workload, scenario, forecasts=False))


def _beside_pyss(path: str, pyss: str | None) -> Figure:
    began = time.process_time()
    _conservative(workload := read_log([path]))
    taken = time.process_time() - began
    what = f"`simulate --no-forecasts`, conservative, {workload.name}"
    target = "5 times as fast as pyss"
    if not pyss:
        return Figure(what, target, seconds(taken), "pyss: skipped, as --pyss is not given")
    processors = processors_of(workload)
    theirs = _pyss_seconds(pyss, fitting(workload.jobs, processors, Remarks()), processors)
    ratio = theirs / taken
    return Figure(what, target, seconds(taken), f"pyss: {seconds(theirs)}", times(ratio), 5 / ratio)


def _pyss_seconds(command: str, jobs: Sequence[Job], processors: int) -> float:
    """It gets the jobs as ccs has cleaned them."""
    with tempfile.NamedTemporaryFile("w", suffix=".swf") as log:
        for number, job in enumerate(jobs, 1):
            used = f"{job.run} {job.cpus} -1 -1 {job.cpus} {job.estimate}"
            log.write(f"{number} {job.submit} -1 {used} -1 1 1 1 1 1 1 -1 -1\n")
        log.flush()
        options = f"--num-processors={processors}", f"--input-file={log.name}"
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        call = [*shlex.split(command), *options, "--scheduler=ConservativeScheduler"]
        subprocess.run(call, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
