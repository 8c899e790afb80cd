"""The server of PMI-1 and PMI-2, for MPICH and its kin. Each task inherits a socket to it.

Ranks put their addresses into a store, meet at a fence, and then get each other's. Every node has a
whole copy of the store, so only the fence leaves the node.
"""

import contextlib
import json
import socket
from collections.abc import Sequence
from itertools import groupby

from ccs.agent.job.spec import MpiWorld
from ccs.agent.shepherd.mpi import pmi_wire
from ccs.agent.shepherd.mpi.events import Event, Report, abort_data
from ccs.agent.shepherd.mpi.pmi_wire import Message

_LONGEST_VALUE = 1024
_MAPPING = "PMI_process_mapping"
_NAME_SERVICE = {
    "publish_name": "publish_result",
    "unpublish_name": "unpublish_result",
    "lookup_name": "lookup_result",
}


class _Client:
    def __init__(self, rank: int, connection: socket.socket) -> None:
        self.rank = rank
        self.socket = connection
        self.received = bytearray()
        self.puts: dict[str, str] = {}
        """What the rank has put since its last fence."""


class PmiServer:
    def __init__(self, world: MpiWorld, report: Report) -> None:
        self._size = len(world.places)
        self._name = world.name[:16]  # MPICH may show this, and the whole name is a secret.
        self._report = report
        self.clients: dict[int, _Client] = {}
        """The ranks, by the descriptors of our ends of their sockets."""
        self._store: dict[str, str] = {}
        if mapping := process_mapping(world.places):
            self._store[_MAPPING] = mapping
        self._job_attributes = self._store | {"universeSize": str(self._size)}
        self._node_attributes: dict[str, str] = {}
        self._at_fence: list[tuple[_Client, Message]] = []
        self._awaiting_attribute: dict[str, list[tuple[_Client, Message]]] = {}

    def connect(self, rank: int) -> int:
        """Return the task's end of a new socket, which the caller closes."""
        ours, theirs = socket.socketpair()
        self.attach(rank, ours)
        return theirs.detach()

    def attach(self, rank: int, connection: socket.socket) -> None:
        connection.setblocking(False)
        self.clients[connection.fileno()] = _Client(rank, connection)

    def read(self, descriptor: int) -> None:
        client = self.clients[descriptor]
        try:
            data = client.socket.recv(2**16)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        client.received += data
        try:
            while message := pmi_wire.take(client.received):
                (self._serve_1 if message.version == 1 else self._serve_2)(client, message)
        except (ValueError, KeyError):
            self._abort(client, 1, "wrote something other than PMI to the descriptor in PMI_FD")
            data = b""
        if not data:
            self.clients.pop(descriptor).socket.close()

    def end_fence(self, data: bytes) -> None:
        for line in data.splitlines():
            self._store.update(json.loads(line))
        while self._at_fence:
            client, message = self._at_fence.pop()
            if message.version == 1:
                _send(client, 1, cmd="barrier_out")
            else:
                _respond(client, message)

    def _serve_1(self, client: _Client, message: Message) -> None:
        fields = message.fields

        def answer(name: str, rc: int = 0, **more: object) -> None:
            _send(client, 1, cmd=name, rc=rc, **more)

        match fields.get("cmd") or fields["mcmd"]:
            case "init":
                self._report(client.rank, Event.INIT, b"")
                version, subversion = (2, 0) if fields["pmi_version"] == "2" else (1, 1)
                answer("response_to_init", pmi_version=version, pmi_subversion=subversion)
            case "get_maxes":
                answer("maxes", kvsname_max=256, keylen_max=64, vallen_max=_LONGEST_VALUE)
            case "get_appnum":
                answer("appnum", appnum=0)
            case "get_universe_size":
                answer("universe_size", size=self._size)
            case "get_my_kvsname":
                answer("my_kvsname", kvsname=self._name)
            case "put":
                self._put(client, fields)
                answer("put_result")
            case "get" if fields["key"] in self._store:
                answer("get_result", value=self._store[fields["key"]])
            case "get":
                answer("get_result", rc=-1, msg="key_not_found")
            case "barrier_in":
                self._fence(client, message)
            case "finalize":
                self._report(client.rank, Event.FINALIZE, b"")
                answer("finalize_ack")
            case "abort":
                code = int(fields.get("exitcode", 1))
                self._abort(client, code, f"called MPI_Abort with code {code}")
            case name if name in _NAME_SERVICE:
                answer(_NAME_SERVICE[name], rc=1, msg="not_served_by_ccs")
            case name:
                client.received.clear()  # A spawn has further lines, which are no messages.
                self._refuse(client, name)

    def _serve_2(self, client: _Client, message: Message) -> None:
        fields = message.fields
        match fields["cmd"]:
            case "fullinit":
                place = {"rank": client.rank, "size": self._size, "appnum": 0}
                version = {"pmi-version": 2, "pmi-subversion": 0}
                _respond(client, message, **version, **place, debugged="FALSE", pmiverbose="FALSE")
            case "job-getid":
                _respond(client, message, jobid=self._name)
            case "kvs-put":
                self._put(client, fields)
                _respond(client, message)
            case "kvs-fence":
                self._fence(client, message)
            case "kvs-get":
                _respond_with(client, message, self._store)
            case "info-getjobattr":
                _respond_with(client, message, self._job_attributes)
            case "info-putnodeattr":
                self._node_attributes[fields["key"]] = fields["value"]
                _respond(client, message)
                for waiter in self._awaiting_attribute.pop(fields["key"], ()):
                    _respond_with(*waiter, self._node_attributes)
            case "info-getnodeattr":
                if fields.get("wait") == "TRUE" and fields["key"] not in self._node_attributes:
                    self._awaiting_attribute.setdefault(fields["key"], []).append((client, message))
                else:
                    _respond_with(client, message, self._node_attributes)
            case "finalize":
                self._report(client.rank, Event.FINALIZE, b"")
                _respond(client, message)
            case "abort":
                self._abort(client, 1, f"aborted: {fields.get('msg') or 'no reason was given'}")
            case "name-publish" | "name-unpublish" | "name-lookup":
                _respond(client, message, rc=1, errmsg="not served by ccs")
            case name:
                self._refuse(client, name)

    def _put(self, client: _Client, fields: dict[str, str]) -> None:
        client.puts[fields["key"]] = self._store[fields["key"]] = fields["value"]

    def _fence(self, client: _Client, message: Message) -> None:
        self._at_fence.append((client, message))
        data = f"{json.dumps(client.puts)}\n".encode() if client.puts else b""
        client.puts.clear()
        self._report(client.rank, Event.FENCE, data)

    def _refuse(self, client: _Client, name: str) -> None:
        self._abort(client, 1, f"asked for PMI's {name!r}, which ccs does not serve; use mpirun")

    def _abort(self, client: _Client, code: int, reason: str) -> None:
        self._report(client.rank, Event.ABORT, abort_data(code, reason))


def process_mapping(places: Sequence[int]) -> str | None:
    """Say which ranks share a node, in blocks of (first node, nodes, ranks on each).

    Return None if that is too long for a value. MPICH then compares host names.
    """
    blocks: list[list[int]] = []
    for node, ranks in groupby(places):
        count = len(list(ranks))
        if blocks and blocks[-1][0] + blocks[-1][1] == node and blocks[-1][2] == count:
            blocks[-1][1] += 1
        else:
            blocks.append([node, 1, count])
    text = "".join(f",({first},{nodes},{count})" for first, nodes, count in blocks)
    return mapping if len(mapping := f"(vector{text})") < _LONGEST_VALUE else None


def _respond_with(client: _Client, request: Message, values: dict[str, str]) -> None:
    if (value := values.get(request.fields["key"])) is None:
        _respond(client, request, found="FALSE")
    else:
        _respond(client, request, found="TRUE", value=value)


def _respond(client: _Client, request: Message, **fields: object) -> None:
    thread = {"thrid": request.fields["thrid"]} if "thrid" in request.fields else {}
    _send(client, 2, cmd=f"{request.fields['cmd']}-response", **thread, **{"rc": 0, **fields})


def _send(client: _Client, version: int, **fields: object) -> None:
    # A rank reads each answer before it asks again, so the socket has room unless the rank is gone.
    with contextlib.suppress(OSError):
        client.socket.send(pmi_wire.encode(version, fields))
