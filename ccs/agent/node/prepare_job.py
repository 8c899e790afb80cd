"""Turns an order into the files that a shepherd needs."""

import contextlib
import hashlib
import os
import resource
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ccs.agent.job import spec_file
from ccs.agent.job.job_files import place_of, save_script
from ccs.agent.job.output_owner import UNKNOWN, Owner
from ccs.agent.job.shebang import interpreter
from ccs.agent.job.spec import Hook, Job, MpiWorld, Program, Step, Streams, Task
from ccs.agent.linux.cgroup import Limits
from ccs.agent.linux.cgroup_setup import PREFIX, Confinement
from ccs.agent.linux.rlimits import Rlimit, current
from ccs.agent.node.hardware import Hardware
from ccs.agent.node.job_environment import Environment, Place, changed
from ccs.agent.node.output_reader import Outputs
from ccs.agent.node.prepare_container import container_of, interpreter_inside
from ccs.agent.node.task_binding import bind
from ccs.agent.spool import AttemptDirectory
from ccs.config.current_user import own_name
from ccs.config.text import unix_script
from ccs.model.errors import InvalidInput
from ccs.model.isolation import Isolation
from ccs.model.limits import RESOURCE_LIMITS
from ccs.model.output import output_label, output_path, variables_in
from ccs.model.scripts import Script, Scripts
from ccs.model.time import stamp
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.v1.request_pb2 import ResourceLimit

_RLIMIT_NUMBERS = {name: getattr(resource, f"RLIMIT_{name}") for name in RESOURCE_LIMITS}
_OWN_SOFT_LIMITS = {number: current(number)[0] for number in _RLIMIT_NUMBERS.values()}


def node_file(order: pb.Start) -> bytes:
    return "".join(f"{seat.node}\n" * seat.tasks for seat in order.seats).encode()


@dataclass(slots=True)
class NodeSetup:
    """The settings of a node that are the same for each of its jobs."""

    node: str
    hardware: Hardware
    outputs: Outputs
    chore_log: Path
    environment: dict[str, str]
    confinement: Confinement
    scripts: Scripts = field(default_factory=Scripts)
    isolation: Isolation = field(default_factory=Isolation)

    def prepare_chore(self, order: pb.Start, directory: AttemptDirectory) -> None:
        """A site's script runs in place, with the agent's environment, and gets no grace."""
        script, id, where = order.command.arguments[0], order.attempt.id, order.command.directory
        with self.chore_log.open("ab") as file:
            file.write(b"--- %s %s, for %d\n" % (stamp(int(time.time())).encode(), script, id))
        arguments = [script]
        if not os.access(script, os.X_OK):
            arguments[:0] = interpreter(Path(os.fsdecode(script)).read_bytes())
        ours = {"CCS_JOB_ID": id, "CCS_NODE": self.node, "CCS_DEPLOYMENT": order.deployment}
        program = Program(arguments, where, changed(os.environb, {**ours, "PWD": where}))
        job = Job(self.node, (program, Streams(bytes(self.chore_log), append=True)), order.limit)
        spec_file.save_job(directory, job)

    def prepare_job(self, order: pb.Start, directory: AttemptDirectory) -> None:
        place = self._place(order, directory)
        directory.write_nodes(node_file(order))
        command = None
        if order.seats[0].node == self.node:
            command = self._program(place, directory), self._streams(order, directory)
        prolog, epilog = self.scripts.prolog, self.scripts.epilog
        job = Job(
            node=self.node,
            command=command,
            limit=order.limit + order.overtime,
            grace=order.grace,
            gone_by=order.gone_by + order.overtime,
            leased=order.leased,
            hold=order.hold,
            user=_other_user(order),
            label=_label(directory),
            hierarchies=self.confinement.hierarchies,
            limits=Limits(
                place.cpus,
                place.seat.memory_mib,
                self.isolation.processes_per_cpu * max(len(place.seat.cores), 1),
                self.hardware.denied_to(place.seat.gpus),
            ),
            prolog=self.hook("prolog", prolog, place.of_hook()) if prolog else None,
            epilog=self.hook("epilog", epilog, place.of_hook()) if epilog else None,
            rlimits=[*filter(_changes_something, _rlimits(order.command.resource_limits))],
            resize_signal=order.command.resize_signal,
        )
        spec_file.save_job(directory, job)

    def prepare_step(self, order: pb.Start, directory: AttemptDirectory, asked: pb.Follow) -> None:
        place, step = self._place(order, directory), asked.step
        owner = step if step.HasField("container") else order.command
        container = container_of(owner.container, place, directory)
        share = step.shares.get(self.node)
        bound, warning = bind(self.hardware, place.seat, share, step)
        tasks = []
        for index, (rank, task) in enumerate(zip(asked.ranks, step.tasks, strict=True)):
            program = Program(
                list(task.arguments or step.arguments),
                step.directory or order.command.directory,
                place.of_task(
                    asked, index, len(bound[index].cores), bound[index].gpus, bool(container)
                ),
                step.umask & 0o777 if step.HasField("umask") else _umask(order),
                self.hardware.host_cpus(bound[index].cores),
                container,
            )
            tasks.append(Task(rank, program, task.stdin))
        size = (step.terminal.rows, step.terminal.columns) if step.HasField("terminal") else None
        own = directory.step(step.key)
        os.makedirs(own.path, exist_ok=True)
        for fifo in (own.control, own.stdin):
            if not fifo.exists():
                os.mkfifo(fifo, 0o600)
        world = None
        if step.HasField("mpi"):
            nodes, scratch = list(step.mpi.nodes), place.job_files.scratch
            world = MpiWorld(
                step.mpi.name, nodes, list(step.mpi.places), nodes.index(self.node), scratch
            )
        limits, memory_mib = _rlimits(step.resource_limits), share.memory_mib if share else 0
        warning = warning and f"ccs: on {self.node}, {warning}\n"
        spec_file.save_step(
            directory,
            own,
            Step(tasks, size, limits, memory_mib=memory_mib, warning=warning, mpi=world),
        )

    def hook(self, name: str, script: Script, environment: Environment) -> Hook:
        log = self.chore_log.with_name(f"scripts-{self.node}.log")
        return Hook(name, script.text.encode(), script.time, environment, bytes(log))

    def _place(self, order: pb.Start, directory: AttemptDirectory) -> Place:
        seat = next(seat for seat in order.seats if seat.node == self.node)
        job_files = place_of(directory, _label(directory), _other_user(order))
        return Place(order, seat, self.hardware, job_files, self.environment)

    def _program(self, place: Place, directory: AttemptDirectory) -> Program:
        command = place.order.command
        arguments = list(command.arguments)
        container = container_of(command.container, place, directory, command.wrapper)
        if command.script:
            script = command.script
            with contextlib.suppress(InvalidInput):  # A caller of the API may send any bytes.
                script = unix_script(script)
            copy = save_script(directory, place.job_files, script)
            runs_it = interpreter_inside(script) if container else interpreter(script)
            arguments[:0] = [*runs_it, os.fsencode(copy)]
        if not container:
            arguments[:0] = command.wrapper
        mask = _umask(place.order)
        return Program(arguments, command.directory, place.of_job(), mask, place.cpus, container)

    def _streams(self, order: pb.Start, directory: AttemptDirectory) -> Streams:
        command, id = order.command, order.attempt.id

        def path(pattern: bytes) -> bytes:
            array = order.array_id, order.array_index
            return output_path(command.directory, pattern, id, *array, self.node)

        streams = Streams(
            stdout=path(command.output),
            stderr=path(command.error) if command.error else None,
            stdin=path(command.input) if command.input else None,
            append=command.append or order.attempt.number > 1,
            owner=None if command.append else _owner(order, path),
        )
        if command.attached and not command.output:
            out, err = (bytes(self.outputs.kept(id, stderr=each)) for each in (False, True))
            kept = frozenset({out} if streams.stderr else {out, err})
            streams = streams._replace(stdout=out, stderr=streams.stderr or err, kept=kept)
            # After a new store the id may have been another user's, and this job may never begin.
            for old in (out, err) if order.attempt.number <= 1 else ():
                Path(os.fsdecode(old)).unlink(missing_ok=True)
        # An earlier attempt has used the input up, and this one would wait for it until its limit.
        if command.attached and order.attempt.number <= 1 and not command.input:
            os.mkfifo(directory.stdin, 0o600)
            if command.HasField("terminal"):
                return streams._replace(terminal=(command.terminal.rows, command.terminal.columns))
        return streams


def _owner(order: pb.Start, path: Callable[[bytes], bytes]) -> Owner:
    """A file is emptied only if a new submit has named it, for this job alone and with no id."""
    command, is_element = order.command, order.HasField("array_id")
    label = output_label(order.array_id or order.attempt.id, command.nonce).encode()
    if order.attempt.number > 1:
        return Owner(label, presumed=label)
    presumed, emptied = command.earlier_label.encode() or UNKNOWN, set()
    for pattern in {command.output, command.error or command.output}:
        variables = variables_in(pattern)
        if is_element and variables.isdisjoint((b"j", b"a")):
            presumed = label  # All elements write to this file.
        elif variables.isdisjoint((b"j", b"A")) and not command.earlier_label:
            emptied.add(path(pattern))
    return Owner(label, presumed, frozenset(emptied))


def _rlimits(limits: Mapping[str, ResourceLimit]) -> list[Rlimit]:
    return [
        (_RLIMIT_NUMBERS[name], it.soft, it.hard if it.HasField("hard") else None)
        for name, it in limits.items()
        if name in _RLIMIT_NUMBERS
    ]


def _changes_something(limit: Rlimit) -> bool:
    """Shepherds inherit the agent's limits, which most of a job's limits would not raise."""
    number, soft, hard = limit
    return hard is not None or soft > _OWN_SOFT_LIMITS[number]


def _other_user(order: pb.Start) -> str | None:
    return None if order.user in ("", own_name()) else order.user


def _umask(order: pb.Start) -> int | None:
    return order.command.umask & 0o777 if order.command.HasField("umask") else None


def _label(directory: AttemptDirectory) -> str:
    return f"{PREFIX}{directory.name}-{_digest(directory.parent)}"


@cache
def _digest(attempts: str) -> str:
    """Hash the spool's path, since several nodes and several islands may share a host."""
    return hashlib.blake2b(os.fsencode(attempts), digest_size=6).hexdigest()
