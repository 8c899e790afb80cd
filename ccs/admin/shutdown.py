"""Stopping the island of a home on this machine, whatever is left of it."""

import contextlib
import time
from collections.abc import Iterator

import grpc
import psutil

from ccs.admin.lifecycle import exclusive, stop_daemons
from ccs.agent.spool import AttemptDirectory
from ccs.client.client import Client
from ccs.client.results import Record
from ccs.config.home import Home
from ccs.config.locks import holder, holders
from ccs.managers.island import processes
from ccs.model.errors import CcsError
from ccs.model.notation import listing
from ccs.model.states import State
from ccs.model.terms import Kind
from ccs.rpc.channels import channel
from ccs.rpc.internal.agent_pb2 import ListAgentsRequest, WindDownRequest
from ccs.rpc.internal.agent_pb2_grpc import FleetStub

_CALL_SECONDS = 5


def running_jobs(home: Home) -> list[int]:
    """List running jobs from the island and from the spool, which knows even without daemons."""
    return sorted({job.id for job in _listed(home)} | set(_attended(home).values()))


def down(home: Home, *, kill: bool) -> list[int]:
    """End all daemons, and with `kill` the running jobs. Returns the jobs that still run.

    Waiting jobs stay in the store, and are planned again at the next start.
    """
    with exclusive(home):
        elsewhere: set[int] = set()
        if home.cluster_config.exists():
            elsewhere = _wind_down(home) if kill else {job.id for job in _listed(home)}
        if kill:
            # With the agents frozen no job is seen to end, so none that waits takes its place.
            with _agents_frozen(home):
                if not home.cluster_config.exists():
                    _cancel_running(home)
                stop_daemons(home)
            for directory in _attended(home):
                directory.tell("stop")
        else:
            stop_daemons(home)
            if kept := _attended(home):
                return sorted({*kept.values(), *elsewhere})
        if shepherds := processes.find_shepherds(home):
            patience = home.island().planning.kill_grace + _CALL_SECONDS
            if stuck := processes.outlasting(shepherds, patience):
                raise CcsError(
                    f"The daemons have ended, but the jobs under pid "
                    f"{listing(shepherd.pid for shepherd in stuck)} will not die. "
                    "Is a file system hanging?"
                )
        return sorted(elsewhere)


def _listed(home: Home) -> list[Record]:
    if not holder(home, "access"):
        return []
    with contextlib.suppress(CcsError), Client(home=home.path, timeout=_CALL_SECONDS) as client:
        return [job for job in client.list(states=[State.RUNNING]) if job.kind is Kind.JOB]
    return []


def _cancel_running(home: Home) -> None:
    """Cancel the running jobs. If that cannot be recorded, they still end, and count as failed."""
    with contextlib.suppress(CcsError), Client(home=home.path, timeout=_CALL_SECONDS) as client:
        client.withdraw(*_listed(home))


def _wind_down(home: Home) -> set[int]:
    """Stop a cluster's head once the jobs have ended. Return the jobs that may still run."""
    patience = home.island().planning.overhead + _CALL_SECONDS
    with channel(home.address("machine")) as machine:
        stub = FleetStub(machine)
        reports = stub.WindDown(WindDownRequest())
        jobs: dict[int, tuple[str, ...]] = {}
        try:
            attached = set(stub.ListAgents(ListAgentsRequest(), timeout=_CALL_SECONDS).attached)
            next(reports)
            jobs = {job.id: job.nodes for job in _listed(home)}
            _cancel_running(home)
            deadline = time.monotonic() + patience
            for report in reports:
                if not report.running or time.monotonic() > deadline:
                    break
            out_of_reach = {id for id, nodes in jobs.items() if not attached.issuperset(nodes)}
            left = {*report.running, *out_of_reach}
        except grpc.RpcError:
            left = {*jobs, *(job.id for job in _listed(home))}
        stop_daemons(home)
        return left


@contextlib.contextmanager
def _agents_frozen(home: Home) -> Iterator[None]:
    """Suspend the agents, and the island manager too, which would replace them as hung."""
    pids = {pid for name, pid in holders(home).items() if name not in processes.MANAGERS}
    frozen = [daemon for daemon in processes.find_daemons(home) if daemon.pid in pids]
    try:
        for daemon in frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                daemon.suspend()
        yield
    finally:
        for daemon in frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                daemon.resume()


def _attended(home: Home) -> dict[AttemptDirectory, int]:
    """Map each live attempt to its request's id. A deployment script counts for its request."""
    directories = map(AttemptDirectory, home.spool.glob("*/attempts/*"))
    return {each: each.attempt[0] for each in directories if each.attempt and each.is_attended()}
