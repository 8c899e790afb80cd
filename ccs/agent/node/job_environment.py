"""The environment variables that tell a job, its tasks, MPI and PyTorch where they run."""

import contextlib
import fcntl
import os
import re
import shutil
import socket
import sys
import zlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TypeAlias

from ccs.agent.node.hardware import Hardware
from ccs.agent.spool import AttemptDirectory
from ccs.model.gpu import WHOLE
from ccs.ports import PORTS, free_port
from ccs.rpc.internal import work_pb2 as pb

Environment: TypeAlias = dict[bytes, bytes]
Changes: TypeAlias = Mapping[str, object]
"""A value of None removes a variable that the job may have inherited from the submitting job."""

_OF_TASKS = ("CCS_RANK", "CCS_LOCAL_RANK", "CCS_NODE_RANK", "CCS_STEP_TASKS", "CCS_TASK_CPUS")
_OF_TORCH = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_OF_TORCHRUN = (
    *("PET_NNODES", "PET_NODE_RANK", "PET_NPROC_PER_NODE"),
    *("PET_MASTER_ADDR", "PET_MASTER_PORT"),
)
_OF_MPI = (
    "HYDRA_IFACE",
    *("OMPI_MCA_hwloc_base_binding_policy", "PRTE_MCA_hwloc_default_binding_policy"),
)
_HOST_FILES = (
    b"HYDRA_HOST_FILE",
    b"OMPI_MCA_orte_default_hostfile",
    b"PRTE_MCA_prte_default_hostfile",
)
_SHARED_MEMORY = ("OMPI_MCA_btl_vader_backing_directory", "OMPI_MCA_btl_sm_backing_directory")
_OF_A_WORLD = re.compile(
    rb"PMI_(FD|PORT|RANK|SIZE|JOBID)|OMPI_MCA_schizo"
    rb"|PMIX_(SERVER_URI\d+|NAMESPACE|RANK|HOSTNAME|SECURITY_MODE|GDS_MODULE)"
)
"""These lead a task to its own step's process manager, so no other job or step inherits them."""
_PMI_FD = 63
"""Scripts use low descriptors for their own files. Podman can pass on only number 3."""
_DEFAULTS = b"CCS_DEFAULTS"
"""This variable holds a checksum of each default that ccs set, to tell them from the user's own."""
_SIOCGIFADDR = 0x8915
_ENCODING = sys.getfilesystemencoding()
_HOST_CPUS = os.cpu_count()


def parse(entries: Iterable[bytes]) -> Environment:
    pairs = (entry.partition(b"=") for entry in entries)
    return {name: value for name, equals, value in pairs if name and equals}


def changed(environment: Mapping[bytes, bytes], changes: Changes) -> Environment:
    result = dict(environment)
    for name, value in changes.items():
        if value is None:
            result.pop(name.encode(), None)
        elif isinstance(value, bytes):
            result[name.encode()] = value
        else:
            result[name.encode()] = f"{value}".encode(_ENCODING, "surrogateescape")
    return result


@dataclass(frozen=True, slots=True)
class Place:
    """An attempt, as seen from one of its nodes."""

    order: pb.Start
    seat: pb.Seat
    hardware: Hardware
    job_files: AttemptDirectory
    island: Mapping[str, str]

    @property
    def cpus(self) -> list[int]:
        return self.hardware.host_cpus(self.seat.cores)

    def of_job(self) -> Environment:
        inherited = _inheritance(tuple(self.order.command.environment))
        alone = self._torchrun(1, 0, "127.0.0.1", free_port(self._port("")))
        changes = {"PWD": self.order.command.directory, **self._ours()}
        changes |= _defaults(inherited, self._mpi_defaults() | alone)
        return changed(inherited, changes) | self._mpi()

    def of_task(
        self,
        follow: pb.Follow,
        local_rank: int,
        cpus: int,
        gpus: Collection[int],
        is_contained: bool = False,
    ) -> Environment:
        step, rank = follow.step, follow.ranks[local_rank]
        inherited = _without_defaults(_without_world(parse(step.environment)) or self.of_job())
        ours = rank, local_rank, follow.node_rank, follow.all_tasks, cpus
        changes = {
            "PWD": step.directory or self.order.command.directory,
            **self._ours(),
            **dict(zip(_OF_TASKS, ours, strict=True)),
            **self.hardware.gpu_variables(gpus, self.seat.gpus),
        }
        if inherited.get(b"SLURM_TMPDIR", b"") == inherited.get(b"CCS_SCRATCH"):
            changes["SLURM_TMPDIR"] = self.job_files.scratch
        defaults = self._mpi_defaults()
        if sum(seat.address == self.seat.address for seat in self.order.seats) > 1:
            # Nodes on one host would use the same names for shared memory. This is set only for
            # MPI's daemons, since mpirun passes its own settings on to all ranks.
            defaults |= dict.fromkeys(_SHARED_MEMORY, self.job_files.scratch)
        if not step.no_torch_variables:
            for name in _OF_TORCH[:4]:  # These differ by task, so a user's value cannot be right.
                inherited.pop(name.encode(), None)
            address = self._address(follow.first_node, follow.first_address)
            first = inherited.get(b"MASTER_ADDR") or address
            port = inherited.get(b"MASTER_PORT") or step.master_port or self._port(step.key)
            torch = rank, local_rank, follow.all_tasks, len(follow.ranks), first, port
            defaults |= dict(zip(_OF_TORCH, torch, strict=True))
            defaults |= self._torchrun(follow.all_nodes, follow.node_rank, first, port)
        own = parse(step.tasks[local_rank].environment)
        if step.HasField("mpi"):
            own |= changed({}, _of_rank(rank, len(step.mpi.places), is_contained))
            # MPICH 5 refuses to choose if it finds the variables of both PMI and PMIx.
            inherited.setdefault(b"MPIR_CVAR_PMI_VERSION", b"1")
        return changed(inherited, changes | _defaults(inherited, defaults)) | self._mpi() | own

    def of_hook(self) -> Environment:
        """A hook gets the agent's environment, never the job's, which the user controls."""
        ours = {"CCS_USER": self.order.user, "CCS_NODEFILE": None, "CCS_SCRATCH": None}
        return changed(os.environb, {**self._ours(), **ours})

    def _ours(self) -> Changes:
        order, seat, seats = self.order, self.seat, self.order.seats
        in_array = order.HasField("array_id")
        return {
            **self.island,
            "CCS_JOB_ID": order.attempt.id,
            "CCS_ATTEMPT": order.attempt.number,
            "CCS_RETRY_OF": order.command.earlier_label.partition("-")[0] or None,
            "CCS_ARRAY_ID": order.array_id if in_array else None,
            "CCS_ARRAY_INDEX": order.array_index if in_array else None,
            "CCS_PARTITION": order.partition or None,
            "CCS_ACCOUNT": order.account or None,
            "CCS_PYTHON": sys.executable,
            "CCS_NODE": seat.node,
            "CCS_NODES": ",".join(each.node for each in seats),
            "CCS_NODEFILE": self.job_files.nodes,
            "CCS_SCRATCH": self.job_files.scratch,
            "CCS_CPUS": sum(len(each.cores) for each in seats),
            "CCS_TASKS": sum(each.tasks for each in seats),
            "CCS_GPUS": sum(len(each.gpus) for each in seats),
            "CCS_NODE_CPUS": ",".join(str(len(each.cores)) for each in seats),
            "CCS_MEMORY": seat.memory_mib,
            "CCS_TIME_LIMIT": order.limit,
            "CCS_DEPLOYMENT": order.deployment or None,
            "CCS_GPU_FRACTION": seat.gpu_thousandths / WHOLE or None,
            "CCS_GPU_MEMORY": seat.gpu_memory_mib or None,
            **self.hardware.gpu_variables(seat.gpus),
        }

    def _mpi(self) -> Environment:
        return _mpi_launchers() | dict.fromkeys(_HOST_FILES, os.fsencode(self.job_files.nodes))

    def _mpi_defaults(self) -> dict[str, object]:
        # Name the interface that leads to mpirun, since its host name may not resolve.
        interface = _interface(self._address(self.seat.node))
        # Open MPI would bind the ranks of all jobs to the host's first cores.
        binding = None if len(self.cpus) == _HOST_CPUS else "none"
        return dict(zip(_OF_MPI, (interface, binding, binding), strict=True))

    def _torchrun(self, nodes: int, rank: int, address: object, port: object) -> dict[str, object]:
        values = nodes, rank, len(self.seat.gpus) or self.seat.tasks, address, port
        return dict(zip(_OF_TORCHRUN, values, strict=True))

    def _address(self, node: str, told: str = "") -> str:
        addresses = {seat.node: seat.address for seat in self.order.seats}
        return (told or addresses.get(node) or node) if any(addresses.values()) else "127.0.0.1"

    def _port(self, step: str) -> int:
        return PORTS[(self.order.attempt.id + zlib.crc32(step.encode())) % len(PORTS)]


def _of_rank(rank: int, size: int, is_contained: bool) -> Changes:
    """The step shepherd adds the socket, and PMIx's variables. One from before an upgrade does not,
    and with these variables MPI then fails, where it would otherwise run each rank alone."""
    # Open MPI 4 asks PMIx only if neither of these two takes the task for a lone program.
    variables: dict[str, object] = {"OMPI_MCA_schizo": "^slurm,orte"}
    if size > 1:  # A lone task is told a port instead.
        variables |= {"PMI_FD": 3 if is_contained else _PMI_FD, "PMI_RANK": rank, "PMI_SIZE": size}
    return variables


def _without_world(variables: Environment) -> Environment:
    if b"PMI_FD" not in variables and b"PMIX_RANK" not in variables:
        return variables
    return {name: value for name, value in variables.items() if not _OF_A_WORLD.fullmatch(name)}


def _defaults(inherited: Mapping[bytes, bytes], defaults: Changes) -> dict[str, object]:
    """Return the defaults that the user has not overridden, and a record of their checksums."""
    unset = {name: it for name, it in defaults.items() if name.encode() not in inherited}
    record = b",".join(_checksum(*pair) for pair in changed({}, unset).items())
    return {**unset, _DEFAULTS.decode(): record or b"none"}


def _without_defaults(variables: Environment) -> Environment:
    """Drop what ccs has set for an outer job or step, and keep what the user has set since."""
    names = [*_OF_TORCHRUN, *_OF_MPI, *_SHARED_MEMORY]
    if record := variables.get(_DEFAULTS):
        every = map(str.encode, (*names, *_OF_TORCH))
        ours = {name for name in every if _checksum(name, variables.get(name, b"")) in record}
    elif b"CCS_NODE" in variables:  # The outer job began before an upgrade, and has no record.
        ours = set(map(str.encode, (*names, *(_OF_TORCH if b"CCS_RANK" in variables else ()))))
    else:
        return variables
    return {name: value for name, value in variables.items() if name not in ours}


def _checksum(name: bytes, value: bytes) -> bytes:
    return b"%08x" % zlib.crc32(b"%s=%s" % (name, value))


@lru_cache(maxsize=8)  # The elements of an array share one environment.
def _inheritance(entries: tuple[bytes, ...]) -> Mapping[bytes, bytes]:
    """Return the part of the submit environment that a job keeps."""
    submitted = _without_defaults(_without_world(parse(entries)))
    # MPI would take these for a sign that it runs under Slurm.
    stale = {name for name in submitted if name.startswith((b"SLURM_", b"SLURMD_"))}
    stale.discard(b"SLURM_CONF")
    stale.update(map(str.encode, _OF_TASKS))
    return {name: value for name, value in submitted.items() if name not in stale}


@cache
def _mpi_launchers() -> Environment:
    """Make every kind of `mpirun` start its daemons through `ccs rsh` and ignore Slurm."""
    open_mpi = (  # Version 5 does not read the names of version 4.
        ("orte_set_default_slots", "prte_set_default_slots", 1),
        ("orte_keep_fqdn_hostnames", "prte_keep_fqdn_hostnames", 1),
        ("orte_leave_session_attached", "prte_leave_session_attached", 1),
        ("plm_rsh_agent", "plm_ssh_agent", f"{_ccs()} rsh"),
        ("plm_rsh_no_tree_spawn", "plm_ssh_no_tree_spawn", 1),
        ("plm", "plm", "^slurm"),
        ("ras", "ras", "^slurm"),
    )
    settings = {
        "HYDRA_RMK": "user",
        "HYDRA_LAUNCHER": "rsh",
        "HYDRA_LAUNCHER_EXEC": _ccs(),
        "HYDRA_LAUNCHER_EXTRA_ARGS": "rsh",
        # `ccs rsh` passes the environment on. Hydra would also pass the first node's GPUs.
        "HYDRA_ENV": "none",
        **{f"OMPI_MCA_{name}": value for name, _, value in open_mpi},
        **{f"PRTE_MCA_{name}": value for _, name, value in open_mpi},
    }
    return changed({}, settings)


@cache
def _ccs() -> str:
    beside = shutil.which("ccs", path=os.path.dirname(sys.executable))
    return beside or shutil.which("ccs") or "ccs"


@cache
def _interface(address: str) -> str | None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # The interface has no address.
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                if socket.inet_ntoa(answer[20:24]) == address:
                    return name
    return None
