"""An island inside a real Slurm's allocation: on its nodes, and until its end.

The head runs where we are called. Slurm's own srun looks at each node, and then keeps an agent
there, so that everything stays within the allocation and ends with it.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

import ccs
from ccs.admin import cluster, shutdown
from ccs.compat.slurm.conf_nodes import Hardware, node_tables
from ccs.config.home import Home
from ccs.config.toml import as_toml
from ccs.model.errors import CcsError, InvalidInput, Refused
from ccs.model.hosts import fold_hosts
from ccs.model.notation import listing
from ccs.model.states import State
from ccs.parsing.slurm import install

_JOIN_SECONDS = 300
_LEAVE_SECONDS = 30
_LOOK_SECONDS = 10
_UNDER_WAY = (State.PLANNED, State.RUNNING)
_MARGIN = timedelta(seconds=5)
"""This allows for the difference between Slurm's clock and ours."""
_ON_EVERY_NODE = (
    *("--ntasks-per-node=1", "--overlap", "--whole", "--cpu-bind=none", "--mpi=none"),
    *("--export=ALL", "--input=none", "--kill-on-bad-exit=0", "--wait=0", "--no-kill"),
)
_SHAPES = ("SLURM_NTASKS", "SLURM_NPROCS", "SLURM_CPUS_PER_", "SLURM_GPUS_PER_TASK", "SRUN_")
"""From these variables, srun would take the shape of the job's own tasks."""


def allocation() -> str:
    """The id of the Slurm job that we are in."""
    if not os.environ.get("SLURM_JOB_ID") or not os.environ.get("SLURM_JOB_NUM_NODES"):
        raise InvalidInput("This is no Slurm allocation. Run it under sbatch or salloc.")
    if "CCS_JOB_ID" in os.environ:
        raise InvalidInput("This job is one of ccs, so it has an island. Use `ccs reserve`.")
    return os.environ["SLURM_JOB_ID"]


@contextlib.contextmanager
def nested_island(home: Home, address: str | None) -> Iterator[None]:
    """Run an island, and enter once all nodes have joined. Leaving ends the island's jobs."""
    job = allocation()
    if home.path.exists() and any(home.path.iterdir()):
        raise Refused(f"{home.path} is not empty. Give --home a new directory.")
    nodes, end = _nodes(), _end(job)
    config = {
        "name": f"slurm-{job}",
        "planning": {"until": end},
        "head": {
            "addresses": [address or socket.gethostname()],
            "port": cluster.free_ports(),
            "listen": address,
        },
        "nodes": node_tables((name, None, hardware) for name, hardware in nodes.items()),
    }
    home.path.mkdir(mode=0o700, parents=True, exist_ok=True)
    home.config_file.write_text(as_toml(config))
    with contextlib.ExitStack() as stack:
        stack.callback(shutdown.down, home, kill=True)
        cluster.init(home, home.config_file, host=f"head-{job}")
        log = home.logs / "srun.log"
        agents = subprocess.Popen(
            _on_every_node("agent", f"--output={log}"),
            env=_environment() | {"CCS_INVITATION": cluster.invite(home)},
            start_new_session=True,  # A Ctrl-C is for the user's command.
        )
        stack.push(lambda *exception: _stop_agents(home, agents))
        _await_nodes(home, agents, log)
        yield


def finish_jobs(home: Home) -> None:
    """Wait for the jobs that can still run. Any others make the allocation fail."""
    with ccs.Client(home=home.path, patient=True) as client:
        while jobs := [it for it in client.list() if it.kind is ccs.Kind.JOB]:
            if not (next_one := next((it for it in jobs if it.state in _UNDER_WAY), None)):
                ids = listing([it.ref for it in jobs], 10)
                raise CcsError(f"These jobs are held, or cannot run before the end: {ids}.")
            with contextlib.suppress(TimeoutError):  # It may lose its slot meanwhile.
                client.wait(next_one, _LOOK_SECONDS)


def _stop_agents(home: Home, agents: subprocess.Popen[bytes]) -> None:
    """Stop the jobs first, while there are still agents to stop them, and then the agents."""
    try:
        shutdown.down(home, kill=True)
    finally:
        agents.terminate()
        try:
            agents.wait(_LEAVE_SECONDS)
        except subprocess.TimeoutExpired:
            agents.kill()


def _await_nodes(home: Home, agents: subprocess.Popen[bytes], log: Path) -> None:
    give_up = time.monotonic() + _JOIN_SECONDS
    with ccs.Client(home=home.path, patient=True) as client:
        while missing := [node.name for node in client.nodes() if not node.up]:
            if agents.poll() is not None or time.monotonic() > give_up:
                raise CcsError(
                    f"No agent has joined from {fold_hosts(missing)}: see {log}. "
                    "If the nodes cannot reach this host by its name, give --address."
                )
            time.sleep(0.2)


def _nodes() -> dict[str, Hardware]:
    nodes = {}
    for line in _output(_on_every_node("probe")).splitlines():
        if line.startswith("{"):  # A site's task prolog may print too.
            found = json.loads(line)
            hardware = Hardware(found["cpus"], found["memory"], tuple(found["gpus"].items()), ())
            nodes[found["place"], found["name"]] = hardware
    return {name: nodes[place, name] for place, name in sorted(nodes)}


def _end(job: str) -> datetime | None:
    """Return when the allocation ends, or None if it has no time limit."""
    text = _output([install.real("squeue"), "-h", "-j", job, "-o", "%e %l"]).split()
    if text[1:2] == ["UNLIMITED"]:
        return None
    if not text or not text[0].isdecimal():
        raise CcsError(f"squeue does not say when job {job} ends.")
    return datetime.fromtimestamp(int(text[0]), UTC) - _MARGIN


def _on_every_node(role: str, *options: str) -> list[str]:
    count = os.environ["SLURM_JOB_NUM_NODES"]
    return [
        *(install.real("srun"), f"--nodes={count}", f"--ntasks={count}", f"--job-name=ccs-{role}"),
        *(*_ON_EVERY_NODE, *options),
        *(sys.executable, "-m", "ccs.compat.slurm.lodger", role),
    ]


def _environment() -> dict[str, str]:
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith((*_SHAPES, "SQUEUE_"))
    }
    return kept | {"SLURM_TIME_FORMAT": "%s"}


def _output(words: list[str]) -> str:
    result = subprocess.run(words, capture_output=True, text=True, env=_environment())
    if result.returncode:
        raise CcsError(f"{words[0]} has failed: {result.stderr.strip()}")
    return result.stdout
