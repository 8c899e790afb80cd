"""Runs the site's prolog, epilog and health check."""

import contextlib
import os
import signal
import time

from ccs.agent.job.shebang import interpreter
from ccs.agent.job.spec import Hook, shown
from ccs.agent.spool import File

_LOGGED_BYTES = 64 * 1024
_SAID_CHARACTERS = 120


def run_hook(hook: Hook, copy: File) -> str:
    """Run a hook, and return its failure or "". Daemons that the script starts are left alone."""
    with open(os.memfd_create("output"), "w+b", buffering=0) as output:
        try:
            how = _run(hook, copy, output.fileno())
        except OSError as error:
            how = f"cannot be run ({str(error.strerror).lower()})"
        output.seek(max(output.tell() - _LOGGED_BYTES, 0))
        said = output.read(_LOGGED_BYTES).strip()
    if said or how:
        _log(hook, how, said)
    last = "".join(filter(str.isprintable, shown(said.rpartition(b"\n")[2])))[:_SAID_CHARACTERS]
    return how and f"the {hook.name} {how}" + (last and f": {last}")


def _run(hook: Hook, copy: File, output: int) -> str:
    import subprocess

    copy.write(hook.text)
    script = subprocess.Popen(
        [*interpreter(hook.text), copy],
        stdin=subprocess.DEVNULL,
        stdout=output,
        stderr=output,
        cwd="/",
        env=hook.environment,
        start_new_session=True,
    )
    try:
        status = script.wait(hook.limit)
    except subprocess.TimeoutExpired:
        os.killpg(script.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):  # It may hang in the kernel.
            script.wait(1)
        return f"took over {hook.limit} s"
    if status < 0:
        return f"got signal {-status}"
    return f"exited with {status}" if status else ""


def _log(hook: Hook, how: str, said: bytes) -> None:
    when = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    job = hook.environment.get(b"CCS_JOB_ID", b"").decode()
    heading = f"--- {when} {hook.name}{job and f' of {job}'} {how or 'passed'}\n"
    with contextlib.suppress(OSError), open(hook.log, "ab") as log:
        log.write(heading.encode() + said + (said and b"\n"))
