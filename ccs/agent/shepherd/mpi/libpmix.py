"""The server of libpmix, through ctypes. The layouts and numbers are those of PMIx's stable ABI."""

import ctypes
import os
from collections.abc import Callable, Mapping
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_size_t, c_uint32, c_void_p
from typing import Any

from ccs.agent.job.spec import MpiWorld
from ccs.agent.shepherd.mpi.events import Event, Report, abort_data

SERVER_NAME = "ccs"
_SUCCESS, _NOT_SUPPORTED, _DONE_AT_ONCE = 0, -47, -157
_BOOL, _STRING, _UINT32, _RANK = 1, 3, 14, 40
_ALL_RANKS = 2**32 - 2
_HOOKS = 64
"""This leaves room for the hooks that later versions add to `pmix_server_module_t`."""
_CONNECTED_HOOK, _FINALIZED_HOOK, _ABORT_HOOK, _FENCE_HOOK, _JOB_CONTROL_HOOK = 0, 1, 2, 3, 19


class Failure(Exception):
    pass


class _Process(ctypes.Structure):
    _fields_ = (("namespace", ctypes.c_char * 256), ("rank", c_uint32))


class _Data(ctypes.Union):
    _fields_ = (("string", c_char_p), ("number", c_uint32), ("flag", ctypes.c_bool))


class _Value(ctypes.Structure):
    # The largest member of the real union is three words long.
    _fields_ = (("type", ctypes.c_uint16), ("data", _Data), ("rest", c_void_p * 2))


class _Info(ctypes.Structure):
    _fields_ = (("key", ctypes.c_char * 512), ("flags", c_uint32), ("value", _Value))


_ON_CLIENT = CFUNCTYPE(c_int, POINTER(_Process))
_ON_ABORT = CFUNCTYPE(c_int, POINTER(_Process), c_void_p, c_int)
_END_FENCE = CFUNCTYPE(None, c_int, c_void_p, c_size_t, c_void_p, c_void_p, c_void_p)
_ON_FENCE = CFUNCTYPE(
    c_int, POINTER(_Process), c_size_t, c_void_p, c_size_t, c_void_p, c_size_t, _END_FENCE, c_void_p
)


class Server:
    """A process can have only one. libpmix calls `report` from a thread of its own."""

    def __init__(self, library: str, world: MpiWorld, directory: str, report: Report) -> None:
        try:
            self._library = ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise Failure(f"cannot load libpmix ({error})") from error
        self._world, self._report = world, report
        self.active: set[int] = set()
        """The ranks that have connected, and have yet to finalize."""
        self._fences: list[tuple[Callable[..., None], int]] = []
        self._kept: list[object] = []
        """libpmix goes on using what it was given, so Python must not free that."""
        self._start(directory)
        self._register(directory)
        self.port = self._port()

    def end_fence(self, data: bytes) -> None:
        if not self._fences:  # Its ranks died, and their server has made way for this one.
            return
        end, context = self._fences.pop(0)
        libc = ctypes.CDLL(None)
        libc.malloc.restype = c_void_p
        copy = libc.malloc(c_size_t(len(data) + 1))  # libpmix reads this later, and then frees it.
        ctypes.memmove(copy, data, len(data))
        end(_SUCCESS, copy, len(data), context, ctypes.cast(libc.free, c_void_p), copy)

    def close(self) -> None:
        self._library.PMIx_server_finalize()

    def _start(self, directory: str) -> None:
        hooks = {
            _CONNECTED_HOOK: _ON_CLIENT(self._on_connected),
            _FINALIZED_HOOK: _ON_CLIENT(self._on_finalized),
            _ABORT_HOOK: _ON_ABORT(self._on_abort),
            _FENCE_HOOK: _ON_FENCE(self._on_fence),
            # Only with this hook does libpmix remove the shared memory of a rank that was killed.
            _JOB_CONTROL_HOOK: CFUNCTYPE(c_int)(lambda: _NOT_SUPPORTED),
        }
        module = (c_void_p * _HOOKS)()
        for place, hook in hooks.items():
            module[place] = ctypes.cast(hook, c_void_p)
        self._kept += hooks, module
        settings = {
            "pmix.srv.nspace": SERVER_NAME,
            "pmix.srv.rank": 0,
            "pmix.hname": self._world.nodes[self._world.place],
            "pmix.srvr.tmpdir": directory,
            "pmix.sys.tmpdir": directory,
        }
        self._call("PMIx_server_init", module, *self._infos(settings))

    def _register(self, directory: str) -> None:
        world = self._world
        ranks: list[list[int]] = [[] for _ in world.nodes]
        for rank, place in enumerate(world.places):
            ranks[place].append(rank)
        lists, own = [",".join(map(str, each)) for each in ranks], ranks[world.place]
        sizes = "pmix.univ.size", "pmix.job.size", "pmix.app.size", "pmix.max.size"
        # libpmix works out each rank's node and local rank from the two maps.
        facts: dict[str, str | int] = {
            **dict.fromkeys(sizes, len(world.places)),
            "pmix.jobid": world.name,
            "pmix.appnum": 0,
            "pmix.job.napps": 1,
            "pmix.num.nodes": len(world.nodes),
            "pmix.nmap": ",".join(world.nodes),
            "pmix.pmap": ";".join(lists),
            "pmix.tmpdir": directory,
            "pmix.nsdir": directory,
            "pmix.tdir.rmclean": True,
        }
        name = world.name.encode()
        self._call("PMIx_server_register_nspace", name, len(own), *self._infos(facts), None, None)
        user = c_uint32(os.getuid()), c_uint32(os.getgid())
        for rank in own:
            client = ctypes.byref(_Process(name, rank))
            self._call("PMIx_server_register_client", client, *user, None, None, None)

    def _port(self) -> int:
        """Find the server's port among the variables that libpmix would give a client."""
        variables = POINTER(c_char_p)()
        client = _Process(self._world.name.encode(), self._world.places.index(self._world.place))
        self._call("PMIx_server_setup_fork", ctypes.byref(client), ctypes.byref(variables))
        index = 0
        while entry := variables[index]:
            if entry.startswith(b"PMIX_SERVER_URI") and b"tcp4://" in entry:
                return int(entry.rpartition(b":")[2])
            index += 1
        raise Failure("has a libpmix that does not listen on IPv4")

    def _tell(self, client: Any, event: Event, data: bytes = b"") -> int:
        self._report(client[0].rank, event, data)
        return _DONE_AT_ONCE

    def _on_connected(self, client: Any) -> int:
        self.active.add(client[0].rank)
        return self._tell(client, Event.INIT)

    def _on_finalized(self, client: Any) -> int:
        self.active.discard(client[0].rank)
        return self._tell(client, Event.FINALIZE)

    def _on_abort(self, client: Any, _: int, code: int) -> int:
        if len(self._world.places) == 1:  # Nobody waits for it, and its task may be a shell.
            return _DONE_AT_ONCE
        reason = f"called MPI_Abort with code {code}"
        return self._tell(client, Event.ABORT, abort_data(code, reason))

    def _on_fence(self, members: Any, count: int, *rest: Any) -> int:
        """libpmix calls this once all of this node's members have arrived."""
        _, _, data, length, end, context = rest
        world, ranks = self._world, {members[index].rank for index in range(count)}
        if _ALL_RANKS not in ranks and len(ranks) < len(world.places):
            return _NOT_SUPPORTED
        self._fences.append((end, context))
        first = world.places.index(world.place)
        self._report(first, Event.NODE_FENCE, ctypes.string_at(data, length) if length else b"")
        return _SUCCESS

    def _infos(self, values: Mapping[str, object]) -> tuple[object, c_size_t]:
        infos = (_Info * len(values))()
        for info, (key, value) in zip(infos, values.items(), strict=True):
            info.key = key.encode()
            if isinstance(value, str):
                info.value.type, info.value.data.string = _STRING, os.fsencode(value)
            elif isinstance(value, bool):
                info.value.type, info.value.data.flag = _BOOL, value
            else:
                info.value.type = _RANK if key.endswith(".rank") else _UINT32
                info.value.data.number = value
        self._kept.append(infos)
        return infos, c_size_t(len(values))

    def _call(self, name: str, *arguments: object) -> None:
        if (status := getattr(self._library, name)(*arguments)) not in (_SUCCESS, _DONE_AT_ONCE):
            raise Failure(f"has a libpmix whose {name} fails with status {status}")
