"""The scripts of the `gridengine` launcher."""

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
from ccs.launchers.script import Options, call, job_environment, job_script, main, size
from ccs.model.errors import CcsError

_VARIABLE = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_OF_THE_NODE = re.compile(
    r"SGE_(?!ROOT|CELL|.*_PORT).*|TMP(DIR)?|HOSTNAME|JOB_.*|PE.*|NSLOTS|QUEUE"
)
_LEAST_PRIORITY = "-1023"


def start(order: Order, options: Options) -> str:
    cpus, memory_mib = size(order, options)
    limits = [f"h_rt={order.most_seconds}"]
    if memory_mib:
        limits.append(f"{options.get('mem_resource', 'mem_free')}={math.ceil(memory_mib / cpus)}M")
    if order.gpus:
        limits.append(f"{options.get('gpu_resource', 'gpu')}={order.gpus}")
    if order.on:
        limits.append(f"hostname={'|'.join(order.on)}")
    elif order.exclude:
        limits.append(f"hostname=!({'|'.join(order.exclude)})")
    flags = ["-N", re.sub(r"[^\w.-]|^\d", "_", order.name), "-l", ",".join(limits)]
    flags += ["-o", f":{order.output}", "-j", "y", "-S", "/bin/sh", "-r", "n", "-b", "n", "-C", ""]
    if (slots := cpus * order.nodes) > 1:
        flags += [
            "-pe",
            options.get("pe", "smp") if order.nodes == 1 else options.get("mpi_pe", "mpi"),
        ]
        flags.append(str(slots))
    if order.on or order.exclude:
        flags += ["-w", "e"]  # With no host left, it would wait for ever.
    if order.at:
        flags += ["-a", time.strftime("%Y%m%d%H%M.%S", time.localtime(order.at))]
    flags += ["-q", options["queue"]] if "queue" in options else []
    flags += ["-p", _LEAST_PRIORITY] if order.background else []
    saved = _save_environment(order)
    load = f". {shlex.quote(saved)} && rm {shlex.quote(saved)}"
    try:
        return call(
            *("qsub", "-terse", *flags, *shlex.split(options.get("arguments", ""))),
            input=job_script(order, options, '"$HOSTNAME"', str(order.most_seconds), load),
        ).strip()
    except CcsError:
        os.unlink(saved)
        raise


def _save_environment(order: Order) -> str:
    """In a private file, since `qstat -j` shows everybody what `qsub -V` takes along."""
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
        if "E" in job.findtext("state", ""):  # It would stay in the queue for ever.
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
