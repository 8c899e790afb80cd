"""A step shepherd's service to MPI libraries, whichever protocol they turn out to speak.

Nodes never talk to each other. Each writes its ranks' events to the step's transcript, and the
step's client (`client/mpi_world.py`) sends the result of each fence back as it does stdin. So
fences outlast a restart of any daemon, and are sealed wherever input and output are.
"""

import contextlib
import os
import socket
from collections.abc import Iterator

from ccs.agent.job.spec import MpiWorld, Program
from ccs.agent.job.users import User
from ccs.agent.shepherd.mpi import pmix_process
from ccs.agent.shepherd.mpi.events import Event, abort_data
from ccs.agent.shepherd.mpi.frames import FrameReader, framed
from ccs.agent.shepherd.mpi.lone_pmi import LonePmi
from ccs.agent.shepherd.mpi.pmi_server import PmiServer
from ccs.agent.shepherd.step_transcript import MOST_DATA, Kind, Transcript
from ccs.agent.spool import AttemptDirectory

_CHUNK = 2**20


class MpiService:
    def __init__(
        self, world: MpiWorld, user: User | None, step: AttemptDirectory, transcript: Transcript
    ) -> None:
        self._world, self._user, self._step, self._transcript = world, user, step, transcript
        self._pmi = PmiServer(world, self._report)
        uid = user.uid if user else os.getuid()
        self._lone = LonePmi(world, uid) if len(world.places) == 1 else None
        self._listener = pmix_process.listen()
        self._pmix: socket.socket | None = None
        self._for_pmix = bytearray()
        self._reports, self._results = FrameReader(), FrameReader()
        self._fences: int | None = None
        """The FIFO that brings the results of fences. It is made when the first fence begins."""
        self._is_pmix_fence = False
        self._is_closed = False

    def admit(self, rank: int, program: Program) -> tuple[Program, int | None]:
        """Return the program with our ports, and any PMI socket, which the caller closes."""
        port = self._listener.getsockname()[1]
        ours = pmix_process.variables(self._world, port, bool(program.container))
        ours["PMIX_RANK"] = str(rank)
        if self._lone:
            ours["PMI_PORT"] = self._lone.address
        added = {name.encode(): value.encode() for name, value in ours.items()}
        pmi = None if self._lone else self._pmi.connect(rank)
        return program._replace(environment=program.environment | added), pmi

    @property
    def sources(self) -> Iterator[int]:
        if not self._is_closed:
            yield from self._lone.sources if self._lone else self._pmi.clients
            yield (self._pmix or self._listener).fileno()
            if self._fences is not None:
                yield self._fences

    @property
    def sinks(self) -> list[int]:
        return [self._pmix.fileno()] if self._pmix and self._for_pmix else []

    def serve(self, ready: set[int]) -> None:
        if self._is_closed:
            return
        if self._lone:
            self._lone.serve(ready)
        for descriptor in ready.intersection(self._pmi.clients):
            self._pmi.read(descriptor)
        if self._fences is not None and self._fences in ready:
            for result in self._results.add(os.read(self._fences, _CHUNK)):
                if self._is_pmix_fence:
                    self._for_pmix += framed(result)
                else:
                    self._pmi.end_fence(result)
        if self._pmix:
            self._exchange(self._pmix)
        elif self._listener.fileno() in ready:
            self._start_pmix()

    def catch_up(self, rank: int) -> None:
        """Take what a task has said just before its exit."""
        self.serve({each for each, client in self._pmi.clients.items() if client.rank == rank})

    def close(self) -> None:
        """End the PMIx process, which the step shepherd would otherwise wait for."""
        self._is_closed = True
        self._dismiss_pmix()

    def _dismiss_pmix(self) -> None:
        if self._pmix:
            self._pmix.close()
            self._pmix = None
            self._for_pmix.clear()

    def _start_pmix(self) -> None:
        try:
            self._pmix = pmix_process.start(self._world, self._user, self._listener)
            self._pmix.setblocking(False)
        except OSError as error:
            self._give_up(f"needs PMIx, whose server cannot be started: {error}")

    def _exchange(self, pmix: socket.socket) -> None:
        with contextlib.suppress(OSError):
            if self._for_pmix:
                del self._for_pmix[: pmix.send(self._for_pmix)]
        try:
            while data := pmix.recv(_CHUNK):
                for message in self._reports.add(data):
                    if message == pmix_process.RETIRED:
                        self._dismiss_pmix()
                        return
                    rank, event = pmix_process.REPORT.unpack_from(message)
                    self._report(rank, Event(event), message[pmix_process.REPORT.size :])
        except BlockingIOError:
            return
        except ConnectionError:
            pass
        self._give_up("lost its node's PMIx server, which crashed or was killed")

    def _give_up(self, reason: str) -> None:
        self._report(
            self._world.places.index(self._world.place), Event.ABORT, abort_data(1, reason)
        )
        self.close()

    def _report(self, rank: int, event: Event, data: bytes) -> None:
        if event in (Event.FENCE, Event.NODE_FENCE):
            self._open_fences()
            self._is_pmix_fence = event is Event.NODE_FENCE
        most = MOST_DATA - 1
        *pieces, last = (data[at : at + most] for at in range(0, len(data) or 1, most))
        for piece in pieces:
            self._transcript.add(rank, Kind.MPI, bytes([Event.DATA]) + piece)
        self._transcript.add(rank, Kind.MPI, bytes([event]) + last)
        self._step.ring()

    def _open_fences(self) -> None:
        if self._fences is None:
            directory = self._step.fences()
            os.mkdir(directory.path, 0o700)
            os.mkfifo(directory.stdin, 0o600)
            self._fences = os.open(directory.stdin, os.O_RDWR | os.O_NONBLOCK)
