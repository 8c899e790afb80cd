"""What a real srun starts on each node for `nested`: first a probe, and then an agent."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections import Counter

from ccs.config.detect import this_machine


def _probe() -> int:
    """Print what the allocation has here, by Slurm's variables: not all sites confine jobs."""
    env, here = os.environ, this_machine()
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", env["SLURM_JOB_CPUS_PER_NODE"])
    place = int(env["SLURM_NODEID"])
    cpus = [int(count) for count, times in runs for _ in range(int(times or 1))][place]
    gpus = here.gpus if env.get("SLURM_STEP_GPUS") or env.get("SLURM_GPUS_ON_NODE") else ()
    memory = (
        int(env.get("SLURM_MEM_PER_NODE", 0))
        or int(env.get("SLURM_MEM_PER_CPU", 0)) * cpus
        or int(env.get("SLURM_MEM_PER_GPU", 0)) * len(gpus)
        or here.memory_mib
    )
    found = {"place": place, "name": env["SLURMD_NODENAME"], "cpus": cpus, "memory": memory}
    print(json.dumps(found | {"gpus": Counter(gpu.model for gpu in gpus)}))
    return 0


def _agent() -> int:
    """Run an agent whose state is on the node's own disk, and is deleted when it exits."""
    join = ["agent", "join", "--foreground", "--name", os.environ["SLURMD_NODENAME"]]
    signal.signal(signal.SIGTERM, lambda number, frame: None)  # Slurm signals the agent directly.
    with tempfile.TemporaryDirectory(prefix="ccs-", ignore_cleanup_errors=True) as home:
        env = os.environ | {"CCS_HOME": home}
        return subprocess.call([sys.executable, "-m", "ccs", *join], env=env)


if __name__ == "__main__":
    raise SystemExit({"probe": _probe, "agent": _agent}[sys.argv[1]]())
