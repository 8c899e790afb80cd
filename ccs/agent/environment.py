"""The variables by which a job, its tasks, MPI and PyTorch learn their place."""

import contextlib
import fcntl
import os
import shutil
import socket
import sys
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TypeAlias

from ccs.agent.hardware import Hardware
from ccs.agent.spool import AttemptDirectory
from ccs.rpc.internal import work_pb2 as pb

Environment: TypeAlias = dict[bytes, bytes]
Changes: TypeAlias = Mapping[str, object]
"""None removes a variable, which is inherited if one job has submitted another."""

_OF_TASKS = ("CCS_RANK", "CCS_LOCAL_RANK", "CCS_NODE_RANK", "CCS_STEP_TASKS", "CCS_TASK_CPUS")
_OF_TORCH = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_PORTS = range(20000, 30000)  # Below those that Linux hands out by itself.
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
    handouts: AttemptDirectory
    island: Mapping[str, str]

    @property
    def cpus(self) -> list[int]:
        cpus = self.hardware.cpus
        return [cpus[core] for core in sorted(self.seat.cores) if core < len(cpus)]

    def of_job(self) -> Environment:
        inherited = _inheritance(tuple(self.order.command.environment))
        alone = self._torchrun(1, 0, "127.0.0.1", self._port(""))
        changes = {"PWD": self.order.command.directory, **self._ours(), **self._mpi(), **alone}
        return changed(inherited, changes | self._mpi_defaults(inherited))

    def of_task(self, follow: pb.Follow, local_rank: int, cpus: int) -> Environment:
        step, rank = follow.step, follow.ranks[local_rank]
        first, port = self._address(follow.first_node), self._port(step.key)
        ours = rank, local_rank, follow.node_rank, follow.all_tasks, cpus
        torch = rank, local_rank, follow.all_tasks, len(follow.ranks), first, port
        changes = {
            "PWD": step.directory or self.order.command.directory,
            **self._ours(),
            **self._mpi(),
            **self._torchrun(follow.all_nodes, follow.node_rank, first, port),
            **dict(zip(_OF_TASKS, ours, strict=True)),
            **dict(zip(_OF_TORCH, torch, strict=True)),
        }
        if sum(seat.address == self.seat.address for seat in self.order.seats) > 1:
            # Nodes on one host would give their shared memory one name. Only the daemons may
            # have this, since mpirun passes its own settings on to all ranks.
            changes["OMPI_MCA_btl_vader_backing_directory"] = self.handouts.scratch
            changes["OMPI_MCA_btl_sm_backing_directory"] = self.handouts.scratch
        inherited = parse(step.environment) or self.of_job()
        return changed(inherited, changes) | parse(step.tasks[local_rank].environment)

    def of_hook(self) -> Environment:
        """The agent's own, with nothing of the job's, which its user has chosen."""
        ours = {"CCS_USER": self.order.user, "CCS_NODEFILE": None, "CCS_SCRATCH": None}
        return changed(os.environb, {**self._ours(), **ours})

    def _ours(self) -> Changes:
        order, seat, seats = self.order, self.seat, self.order.seats
        in_array = order.HasField("array_id")
        gpus = (gpu for index, gpu in enumerate(self.hardware.gpus) if index in seat.gpus)
        return {
            **self.island,
            "CCS_JOB_ID": order.attempt.id,
            "CCS_ATTEMPT": order.attempt.number,
            "CCS_ARRAY_ID": order.array_id if in_array else None,
            "CCS_ARRAY_INDEX": order.array_index if in_array else None,
            "CCS_PARTITION": order.partition or None,
            "CCS_ACCOUNT": order.account or None,
            "CCS_PYTHON": sys.executable,
            "CCS_NODE": seat.node,
            "CCS_NODES": ",".join(each.node for each in seats),
            "CCS_NODEFILE": self.handouts.nodes,
            "CCS_SCRATCH": self.handouts.scratch,
            "CCS_CPUS": sum(len(each.cores) for each in seats),
            "CCS_TASKS": sum(each.tasks for each in seats),
            "CCS_GPUS": sum(len(each.gpus) for each in seats),
            "CCS_NODE_CPUS": ",".join(str(len(each.cores)) for each in seats),
            "CCS_MEMORY": seat.memory_mib,
            "CCS_TIME_LIMIT": order.limit,
            "CCS_DEPLOYMENT": order.deployment or None,
            "CUDA_VISIBLE_DEVICES": ",".join(gpus),
        }

    def _mpi(self) -> Changes:
        """Each kind of `mpirun` starts its daemons through `ccs rsh`, and knows no Slurm."""
        open_mpi = (  # Version 5 does not read the names of version 4.
            ("orte_default_hostfile", "prte_default_hostfile", self.handouts.nodes),
            ("orte_set_default_slots", "prte_set_default_slots", 1),
            ("orte_keep_fqdn_hostnames", "prte_keep_fqdn_hostnames", 1),
            ("orte_leave_session_attached", "prte_leave_session_attached", 1),
            ("plm_rsh_agent", "plm_ssh_agent", f"{_ccs()} rsh"),
            ("plm_rsh_no_tree_spawn", "plm_ssh_no_tree_spawn", 1),
            ("plm", "plm", "^slurm"),
            ("ras", "ras", "^slurm"),
        )
        return {
            "HYDRA_HOST_FILE": self.handouts.nodes,
            "HYDRA_RMK": "user",
            "HYDRA_LAUNCHER": "rsh",
            "HYDRA_LAUNCHER_EXEC": _ccs(),
            "HYDRA_LAUNCHER_EXTRA_ARGS": "rsh",
            # `ccs rsh` brings the environment along. Hydra would bring the first node's GPUs too.
            "HYDRA_ENV": "none",
            **{f"OMPI_MCA_{name}": value for name, _, value in open_mpi},
            **{f"PRTE_MCA_{name}": value for _, name, value in open_mpi},
        }

    def _mpi_defaults(self, inherited: Mapping[bytes, bytes]) -> dict[str, object]:
        """The user's own choice stands, unless it is only that of the job that submitted this."""
        has_all_cpus = len(self.cpus) == _HOST_CPUS
        defaults = {
            # The way back to mpirun, whose host's name may not resolve.
            "HYDRA_IFACE": _interface(self._address(self.seat.node)),
            # Open MPI would bind the ranks of all jobs to the host's first cores.
            "OMPI_MCA_hwloc_base_binding_policy": None if has_all_cpus else "none",
            "PRTE_MCA_hwloc_default_binding_policy": None if has_all_cpus else "none",
        }
        chosen = () if b"CCS_JOB_ID" in inherited else inherited
        return {name: value for name, value in defaults.items() if name.encode() not in chosen}

    def _torchrun(self, nodes: int, node_rank: int, address: str, port: int) -> Changes:
        return {
            "PET_NNODES": nodes,
            "PET_NODE_RANK": node_rank,
            "PET_NPROC_PER_NODE": len(self.seat.gpus) or self.seat.tasks,
            "PET_MASTER_ADDR": address,
            "PET_MASTER_PORT": port,
        }

    def _address(self, node: str) -> str:
        addresses = {seat.node: seat.address for seat in self.order.seats}
        return (addresses.get(node) or node) if any(addresses.values()) else "127.0.0.1"

    def _port(self, step: str) -> int:
        return _PORTS[(self.order.attempt.id + zlib.crc32(step.encode())) % len(_PORTS)]


@lru_cache(maxsize=8)  # The elements of an array have the same.
def _inheritance(entries: tuple[bytes, ...]) -> Mapping[bytes, bytes]:
    """What a job keeps of the environment of its submit."""
    submitted = parse(entries)
    # MPI would take these for a sign that it runs under Slurm.
    stale = {name for name in submitted if name.startswith((b"SLURM_", b"SLURMD_"))}
    stale.discard(b"SLURM_CONF")
    if b"CCS_RANK" in submitted:
        stale.update(map(str.encode, (*_OF_TASKS, *_OF_TORCH)))
    return {name: value for name, value in submitted.items() if name not in stale}


@cache
def _ccs() -> str:
    beside = shutil.which("ccs", path=os.path.dirname(sys.executable))
    return beside or shutil.which("ccs") or "ccs"


@cache
def _interface(address: str) -> str | None:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
        for _, name in socket.if_nameindex():
            with contextlib.suppress(OSError):  # It has no address.
                answer = fcntl.ioctl(probe, _SIOCGIFADDR, name.encode().ljust(40, b"\0"))
                if socket.inet_ntoa(answer[20:24]) == address:
                    return name
    return None
