"""PMI for a step of one task, which is often a shell or a script that runs many programs.

An inherited socket would serve only the first of them. No server at all would not do either, since
MPICH 5 refuses to run alone beside the variables of PMIx, which Open MPI 4 needs under srun. So the
task is told a port, and each program that connects is a world of its own.
"""

import contextlib
import socket

from ccs.agent.job.spec import MpiWorld
from ccs.agent.shepherd.mpi.events import Event
from ccs.agent.shepherd.mpi.pmi_server import PmiServer


class LonePmi:
    def __init__(self, world: MpiWorld, uid: int) -> None:
        self._world, self._uid = world, uid
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._listener.setblocking(False)
        self.address = "{}:{}".format(*self._listener.getsockname())
        self._servers: dict[int, PmiServer] = {}

    @property
    def sources(self) -> list[int]:
        return [self._listener.fileno(), *self._servers]

    def serve(self, ready: set[int]) -> None:
        for descriptor in ready.intersection(self._servers):
            self._servers[descriptor].read(descriptor)
            if not self._servers[descriptor].clients:
                del self._servers[descriptor]
        if self._listener.fileno() in ready:
            with contextlib.suppress(OSError):
                self._accept()

    def _accept(self) -> None:
        connection = self._listener.accept()[0]
        if _owner_of_other_end(connection) != self._uid:
            connection.close()
            return

        def on_event(rank: int, event: Event, data: bytes) -> None:
            if event is Event.FENCE:
                server.end_fence(data)
            elif event is Event.ABORT:
                with contextlib.suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)

        server = self._servers[connection.fileno()] = PmiServer(self._world, on_event)
        server.attach(0, connection)


def _owner_of_other_end(connection: socket.socket) -> int | None:
    """The kernel's table has a row for each end of a connection within this host."""
    ports = [f":{end[1]:04X}" for end in (connection.getpeername(), connection.getsockname())]
    loopback = ("0100007F", "7F000001")  # The order of the bytes is the processor's.
    wanted = [[address + port for port in ports] for address in loopback]
    with open("/proc/net/tcp") as table:
        return next((int(row[7]) for row in map(str.split, table) if row[1:3] in wanted), None)
