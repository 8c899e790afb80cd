"""The scripts of the `gridengine` launcher."""

import contextlib
import math
import os
import pwd
import re
import shlex
import tempfile
import time
from collections.abc import Sequence
from xml.etree import ElementTree

from ccs.launchers.jobs import JobState, JobStatus, Order
from ccs.launchers.script import (
    NO_LIMIT,
    SHELL,
    Options,
    call,
    job_environment,
    job_script,
    lasting,
    main,
    size,
)
from ccs.model.errors import CcsError
from ccs.model.time import DAY, HOUR, MINUTE

_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_OF_THE_NODE = re.compile(
    r"SGE_(?!ROOT|CELL|.*_PORT).*|TMP(DIR)?|HOSTNAME|JOB_.*|PE.*|NSLOTS|QUEUE"
)
_LEAST_PRIORITY = "-1023"
_MILLION = 1_000_000


def start(order: Order, options: Options) -> str:
    if order.open_ended and "h_rt=" not in options.get("arguments", ""):
        for limit in sorted(_queue_limits(), reverse=True):
            with contextlib.suppress(CcsError):  # No queue with this limit would run the job.
                return _submit(lasting(order, limit), options, verify=True)
    return _submit(order, options, verify=False)


def _queue_limits() -> set[int]:
    limits = set()
    for text in re.findall(r"h_rt=(\S+)", call("qstat", "-F", "h_rt")):
        parts = zip(reversed(re.findall(r"\d+", text)), (1, MINUTE, HOUR, DAY), strict=False)
        limits.add(sum(int(part) * unit for part, unit in parts) or NO_LIMIT)
    return limits


def _submit(order: Order, options: Options, *, verify: bool) -> str:
    cpus, memory_mib = size(order, options)
    limits = [f"h_rt={order.most_seconds}"]
    if order.gpus:
        name = options.get("gpu_resource", "gpu")
        # Round down, or the slots together would take a little of one more GPU.
        share = order.gpus * _MILLION // _slots_that_share(name, cpus) / _MILLION
        limits.append(f"{name}={share:.12g}")
    if order.on:
        limits.append(f"hostname={'|'.join(order.on)}")
    elif order.exclude:
        limits.append(f"hostname=!({'|'.join(order.exclude)})")
    flags = ["-N", re.sub(r"[^\w.-]|^\d", "_", order.name), "-l", ",".join(limits)]
    flags += ["-o", f":{order.output}", "-j", "y", "-S", SHELL, "-r", "n", "-b", "n", "-C", ""]
    if (slots := cpus * order.nodes) > 1:
        pe = options.get("pe", "smp") if order.nodes == 1 else options.get("mpi_pe", "mpi")
        flags += ["-pe", pe, str(slots)]
    if order.at:
        flags += ["-a", time.strftime("%Y%m%d%H%M.%S", time.localtime(order.at))]
    flags += ["-q", options["queue"]] if "queue" in options else []
    flags += ["-p", _LEAST_PRIORITY] if order.background else []
    arguments = shlex.split(options.get("arguments", ""))
    if verify or order.on or order.exclude:  # A job with no host left would wait for ever.
        call("qsub", *flags, *arguments, "-w", "v", input="true\n")
    if memory_mib:  # Verifying knows no load values, so any demand for free memory would fail it.
        name = options.get("mem_resource", "mem_free")
        flags += ["-l", f"{name}={math.ceil(memory_mib / _slots_that_share(name, cpus))}M"]
    saved = _save_environment(order)
    load = f". {shlex.quote(saved)} && rm {shlex.quote(saved)} || exit"
    try:
        return call(
            *("qsub", "-terse", *flags, *arguments),
            input=job_script(order, options, '"$HOSTNAME"', str(order.most_seconds), load),
        ).strip()
    except CcsError:
        os.unlink(saved)
        raise


def _slots_that_share(resource: str, slots: int) -> int:
    """Return by how much the cell multiplies a request for `resource` on a node with `slots`."""
    if slots == 1:
        return 1
    for line in call("qconf", "-sc").splitlines():
        match line.split():
            case [name, shortcut, _, _, _, consumable, *_] if resource in (name, shortcut):
                # A limit such as h_vmem counts for each slot even where it is no consumable.
                is_limit = consumable.upper() == "NO" and name.startswith(("h_", "s_"))
                return slots if consumable.upper() == "YES" or is_limit else 1
    raise CcsError(
        f"The cell has no resource {resource!r}. Set the launcher's gpu_resource or mem_resource "
        "to a name that `qconf -sc` lists."
    )


def _save_environment(order: Order) -> str:
    """Save the environment privately, since `qstat -j` shows everybody what `qsub -V` passes."""
    descriptor, path = tempfile.mkstemp(".env", dir=os.path.dirname(order.output))
    with open(descriptor, "wb") as file:
        for name, value in job_environment(order).items():
            if _VARIABLE.fullmatch(name) and not _OF_THE_NODE.fullmatch(name):
                file.write(os.fsencode(f"export {name}={shlex.quote(value)}\n"))
    return path


def status(ids: Sequence[str], options: Options) -> dict[str, JobStatus]:
    try:
        listed = ElementTree.fromstring(call("qstat", "-xml", "-u", pwd.getpwuid(os.getuid())[0]))
    except ElementTree.ParseError as error:
        raise CcsError(f"qstat printed no XML: {error}") from None
    if listed.tag != "job_info":
        raise CcsError(" ".join("".join(listed.itertext()).split()))
    jobs = {}
    for job in listed.iter("job_list"):
        if (id := job.findtext("JB_job_number", "")) not in ids:
            continue
        if "E" in job.findtext("state", ""):  # A job in the error state would stay queued for ever.
            jobs[id] = JobStatus(JobState.ENDED, message=_error_of(id))
        else:
            running = job.get("state") == "running"
            jobs[id] = JobStatus(JobState.RUNNING if running else JobState.PENDING)
    return jobs


def _error_of(id: str) -> str:
    reason = re.search(r"^error reason[^:]*:\s*(.*)", call("qstat", "-j", id), re.MULTILINE)
    return reason[1] if reason else "Grid Engine has put it into the error state."


def terminate(ids: Sequence[str], options: Options) -> None:
    try:
        if left := status(ids, options):
            call("qdel", *left)
    except CcsError as error:
        if "does not exist" not in str(error) and "already in deletion" not in str(error):
            raise


if __name__ == "__main__":
    main(start, status, terminate)
