"""Stopping the island of a home on this machine, whatever is left of it."""

import contextlib
import time
from collections.abc import Iterator

import psutil

from ccs.agent.spool import AttemptDirectory
from ccs.client.client import Client
from ccs.client.lifecycle import exclusive, stop_daemons
from ccs.client.results import Record
from ccs.config.home import Home
from ccs.config.locks import holder, holders
from ccs.managers.island import processes
from ccs.model.errors import CcsError
from ccs.model.notation import listing
from ccs.model.states import State
from ccs.model.terms import Kind

_CALL_SECONDS = 5


def running_jobs(home: Home) -> list[int]:
    """By the island's word and by the spool, which knows even when no daemon runs."""
    return sorted({job.id for job in _listed(home)} | set(_attended(home).values()))


def down(home: Home, *, kill: bool) -> list[int]:
    """End all daemons, and with `kill` the running jobs. Returns the jobs that still run.

    Waiting jobs stay in the store, and are planned again at the next start.
    """
    with exclusive(home):
        if kill and home.charter.exists():
            _see_cancelled(home)
        elsewhere = {job.id for job in _listed(home)} if home.charter.exists() else set()
        if kill:
            # With the agents frozen no job is seen to end, so none that waits takes its place.
            with _agents_frozen(home):
                if not home.charter.exists():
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
    """If the managers cannot record this, the jobs end all the same, and count as failed."""
    with contextlib.suppress(CcsError), Client(home=home.path, timeout=_CALL_SECONDS) as client:
        client.withdraw(*_listed(home))


def _see_cancelled(home: Home) -> None:
    """Only the managers can reach other hosts, so they must live until those jobs have ended."""
    ids = {job.id for job in _listed(home)}
    deadline = time.monotonic() + home.island().planning.overhead + _CALL_SECONDS
    _cancel_running(home)
    while ids.intersection(job.id for job in _listed(home)) and time.monotonic() < deadline:
        time.sleep(0.1)


@contextlib.contextmanager
def _agents_frozen(home: Home) -> Iterator[None]:
    """With the island manager, which would take them for hung and replace them."""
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
    """With the id of each one's request. A deployment's script counts as that request running."""
    directories = map(AttemptDirectory, home.spool.glob("*/attempts/*"))
    return {each: each.attempt[0] for each in directories if each.attempt and each.is_attended()}
