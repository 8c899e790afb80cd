"""The PMIx process: a child of a step shepherd that runs libpmix as the job's user.

Starting libpmix takes longer than a whole short step. So the tasks are told a port of the step
shepherd's, which forks this process only when a task connects. libpmix cannot take over a listening
socket, so this process copies the bytes between each task and libpmix's own port.

Any user of the host can reach both ports. A client must know the world's name, which is a secret.
"""

import contextlib
import os
import resource
import select
import signal
import socket
import struct

from ccs.agent.job.job_files import remove_tree
from ccs.agent.job.spec import MpiWorld
from ccs.agent.job.users import User
from ccs.agent.linux import processes
from ccs.agent.shepherd.mpi import libpmix
from ccs.agent.shepherd.mpi.events import Event, abort_data
from ccs.agent.shepherd.mpi.frames import FrameReader, framed

REPORT = struct.Struct(">IB")
"""The rank and the event with which each message to the step shepherd begins."""
RETIRED = b""
"""The last message of a process that wants a new one to serve the next connection."""
_LOOPBACK = "127.0.0.1"
_LONGEST_GREETING = 4096
_CHUNK = 2**16
_SETTINGS = {
    "PMIX_MCA_gds": "hash",  # The other stores are files, which differ from version to version.
    "PMIX_MCA_psec": "native,none",
    "HOME": "/",  # The user's plug-ins must not run here, in a copy of the shepherd's memory.
    "HWLOC_COMPONENTS": "-gl,-opencl,-cuda,-nvml,-rsmi,-levelzero",  # These would open the GPUs.
}


def listen() -> socket.socket:
    return socket.create_server((_LOOPBACK, 0), backlog=socket.SOMAXCONN)


def variables(world: MpiWorld, port: int, is_contained: bool) -> dict[str, str]:
    """Return what leads a client of any version of PMIx to `port`, except for its rank."""
    uri = f"{libpmix.SERVER_NAME}.0;tcp4://{_LOOPBACK}:{port}"
    return {
        **{f"PMIX_SERVER_URI{version}": uri for version in ("2", "21", "3", "4", "41")},
        "PMIX_NAMESPACE": world.name,
        "PMIX_HOSTNAME": world.nodes[world.place],
        # Over TCP, `native` only has the client state its user id, which is 0 in Podman.
        "PMIX_SECURITY_MODE": "none" if is_contained else "native",
        **({"PMIX_MCA_psec": "none"} if is_contained else {}),
        "PMIX_GDS_MODULE": "hash",
    }


def start(world: MpiWorld, user: User | None, listener: socket.socket) -> socket.socket:
    """Fork the process, and return a socket to it. The process ends when that is closed."""
    ours, theirs = socket.socketpair()
    with theirs:
        if processes.fork() == 0:
            try:
                # The tasks' signals come here too, since this is one of the step's processes.
                signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
                processes.close_all_but(theirs.fileno(), listener.fileno())
                processes.adopt_orphans(b"ccs-pmix")
                most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
                resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
                if user:
                    user.become()
                _Relay(world, theirs, listener).run()
            finally:
                os._exit(0)
    return ours


class _Relay:
    def __init__(self, world: MpiWorld, shepherd: socket.socket, listener: socket.socket) -> None:
        self._world, self._shepherd, self._listener = world, shepherd, listener
        self._library = os.environ.get("CCS_LIBPMIX") or "libpmix.so.2"
        self._directory = f"{world.scratch}/.pmix-{os.getpid()}"
        self._server: libpmix.Server | None = None
        self._poll = select.poll()
        self._sockets: dict[int, socket.socket] = {}
        self._greetings: dict[socket.socket, bytes] = {}
        """What each connection has sent so far, until it has named the world."""
        self._partners: dict[socket.socket, socket.socket] = {}

    def run(self) -> None:
        os.environ.clear()  # The agent may itself be a task of another PMIx server.
        os.environ.update(_SETTINGS)
        os.umask(0o077)
        try:
            self._serve()
        except (libpmix.Failure, OSError) as error:
            world = self._world
            cause = error if isinstance(error, libpmix.Failure) else f"cannot serve it ({error})"
            reason = (
                f"needs PMIx, but {world.nodes[world.place]} {cause}. Install libpmix there "
                "(Debian's libpmix2), or start the program with mpirun"
            )
            self._report(world.places.index(world.place), Event.ABORT, abort_data(1, reason))
            # A rank whose connection closed would go on alone, so wait until the step has ended.
            while self._shepherd.recv(_CHUNK):
                pass
        if self._server:
            self._server.close()
        remove_tree(self._directory)

    def _serve(self) -> None:
        fences = FrameReader()
        self._watch(self._shepherd)
        self._watch(self._listener)
        # libpmix never again counts on a rank that died, so a task's next program would hang.
        while not (self._server and self._server.active) or self._partners or self._greetings:
            all_ready = [self._sockets[descriptor] for descriptor, _ in self._poll.poll()]
            for ready in all_ready:
                if ready is self._shepherd:
                    if not (data := _receive(ready)):
                        return
                    for fence in fences.add(data):
                        if self._server:
                            self._server.end_fence(fence)
                elif ready is self._listener:
                    if len(all_ready) == 1:  # The end of the last program must be seen first.
                        self._greetings[self._watch(ready.accept()[0])] = b""
                elif ready in self._greetings:
                    self._greet(ready)
                elif ready in self._partners:
                    self._copy(ready)
        self._shepherd.sendall(framed(RETIRED))

    def _greet(self, client: socket.socket) -> None:
        """Let only the step's own tasks start libpmix, or end the step for the lack of it."""
        data = _receive(client)
        greeting = self._greetings.pop(client) + data
        if self._world.name.encode() in greeting:
            if self._server is None:
                os.makedirs(self._directory, exist_ok=True)
                self._server = libpmix.Server(
                    self._library, self._world, self._directory, self._report
                )
            server = self._watch(socket.socket())
            server.connect((_LOOPBACK, self._server.port))
            self._partners |= {client: server, server: client}
            server.sendall(greeting)
        elif data and len(greeting) < _LONGEST_GREETING:
            self._greetings[client] = greeting
        else:
            self._close(client)

    def _copy(self, source: socket.socket) -> None:
        sink = self._partners[source]
        with contextlib.suppress(OSError):
            if data := source.recv(_CHUNK):
                sink.sendall(data)  # Both sides have a thread that always reads.
                return
        for end in (source, sink):
            del self._partners[end]
            self._close(end)

    def _watch(self, connection: socket.socket) -> socket.socket:
        if connection.family == socket.AF_INET:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._sockets[connection.fileno()] = connection
        self._poll.register(connection, select.POLLIN)
        return connection

    def _close(self, connection: socket.socket) -> None:
        self._poll.unregister(connection)
        del self._sockets[connection.fileno()]
        connection.close()

    def _report(self, rank: int, event: Event, data: bytes) -> None:
        with contextlib.suppress(OSError):  # The step is over.
            self._shepherd.sendall(framed(REPORT.pack(rank, event) + data))


def _receive(connection: socket.socket) -> bytes:
    try:
        return connection.recv(_CHUNK)
    except ConnectionError:
        return b""
