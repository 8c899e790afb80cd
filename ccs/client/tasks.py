"""`client.tasks`: start processes on the nodes of a running job."""

import contextlib
import os
import secrets
from collections import defaultdict
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Unpack

from ccs.client import encode, mpi_world
from ccs.client.blocking import Blocking, blocking, blocking_context, blocking_stream
from ccs.client.calls.base import Calls
from ccs.client.calls.follow import send_input, send_piece
from ccs.client.connection import Connection, methods
from ccs.model.binding import Binding
from ccs.parsing import command as commands
from ccs.parsing.command import StrPath
from ccs.parsing.container import ContainerOptions
from ccs.parsing.keywords import Ref
from ccs.ports import PORTS, free_port
from ccs.rpc.v1 import tasks_pb2 as pb
from ccs.rpc.v1.tasks_pb2_grpc import TaskServiceStub

TASKS = methods(TaskServiceStub)

_LOST = 125
_LOSS = "it was lost, or its job has left its node"


@dataclass(frozen=True, slots=True)
class Seat:
    """What a job has on one node."""

    node: str
    tasks: int
    cpus: int
    gpus: int
    memory_mib: int


@dataclass(frozen=True, slots=True)
class Task:
    node: str
    env: Mapping[str, str] = field(default_factory=dict)
    """These variables win over all others."""
    stdin: bool = False
    """Whether the task reads what `write` sends."""
    command: Sequence[StrPath] = ()
    """Its own command, in place of the step's."""
    gpus: Sequence[int] = ()
    """Its own GPUs, as places among the job's on its node."""
    host_cpus: Sequence[int] = ()
    """Its own CPUs, as the host numbers them."""


@dataclass(frozen=True, slots=True)
class Share:
    """A step's part of what its job has on a node. CPUs and GPUs are places among the job's."""

    cpus: Sequence[int]
    gpus: Sequence[int]
    memory_mib: int = 0


@dataclass(frozen=True, slots=True)
class Output:
    task: int
    stderr: bool
    data: bytes


@dataclass(frozen=True, slots=True)
class Exit:
    task: int
    code: int
    """The exit code, as for a job, or 125 if the task was lost."""
    reason: str


@dataclass(frozen=True, slots=True)
class Inspection:
    node: str
    unenforced: dict[str, str]
    """Which of cpus, memory, processes and gpus no cgroup limits, each with the reason."""
    busy_gpus: tuple[int, ...]
    """The GPUs that processes outside all jobs are using."""


class AsyncStep:
    """Tasks that have begun. Iterating gives their output and one exit for each.

    With MPI, the ranks get past MPI_Init and MPI_Finalize only while somebody iterates.
    """

    def __init__(
        self,
        connection: Connection,
        request: pb.RunTasksRequest,
        responses: AsyncIterator[pb.RunTasksResponse],
    ) -> None:
        self._connection = connection
        self._request = request
        self._responses = responses
        self._unfinished = set(range(len(request.tasks)))
        self._ranks: defaultdict[str, list[int]] = defaultdict(list)
        for rank, task in enumerate(request.tasks):
            self._ranks[task.node].append(rank)
        self._world = mpi_world.World(request.mpi) if request.HasField("mpi") else None
        self._fences = self._order(request.tasks, fence=True)
        self._is_stopped = False

    async def __aiter__(self) -> AsyncIterator[Output | Exit]:
        async for response in self._responses:
            for event in response.events:
                if event.HasField("exit_code"):
                    yield self._exit(event.rank, event.exit_code, event.reason)
                elif self._world and event.HasField("mpi"):
                    if result := self._world.on_event(event.rank, event.mpi):
                        await send_piece(self._fences, result, self._send)
                else:
                    yield Output(event.rank, event.HasField("stderr"), event.stdout or event.stderr)
            if response.over:
                for rank in self._unfinished_on(response.node):
                    yield self._exit(rank, _LOST, _LOSS)
            if self._world and self._world.failure and self._unfinished and not self._is_stopped:
                await self.stop()
        for rank in sorted(self._unfinished):
            yield self._exit(rank, _LOST, _LOSS)

    def _unfinished_on(self, node: str) -> list[int]:
        return [rank for rank in self._ranks[node] if rank in self._unfinished]

    def _exit(self, rank: int, code: int, reason: str) -> Exit:
        """Tasks that fail because of another get its code, so that the step has that code too."""
        self._unfinished.discard(rank)
        if self._world is None:
            return Exit(rank, code, reason)
        failure = self._world.failure
        self._world.on_exit(rank, code)
        if failure is None or (code == 0 and rank != failure.rank):
            return Exit(rank, code, reason)
        who = "it" if rank == failure.rank else f"it was stopped, since task {failure.rank}"
        return Exit(rank, failure.code, f"{who} {failure.deed}")

    async def write(self, pieces: Iterable[bytes] | AsyncIterable[bytes]) -> None:
        """Make `pieces` the whole stdin of the tasks that have asked for it."""
        order = self._order(task for task in self._request.tasks if task.stdin)
        await send_input(order, pieces, self._send)

    async def signal(self, number: int) -> None:
        """Send a signal to all processes of all tasks."""
        await self._send(self._order(self._request.tasks, signal=number))

    async def stop(self) -> None:
        """End all tasks with SIGTERM, and with SIGKILL at most 5 s later."""
        self._is_stopped = True
        await self._send(self._order(self._request.tasks, stop=True))

    async def resize(self, size: os.terminal_size) -> None:
        await self._send(self._order(self._request.tasks, resize=encode.terminal(size)))

    def _order(self, tasks: Iterable[pb.StepTask], **fields: Any) -> pb.ControlTasksRequest:
        step, nodes = self._request, {task.node for task in tasks}
        return pb.ControlTasksRequest(
            target=step.target, key=step.key, attempt=step.attempt, nodes=nodes, **fields
        )

    async def _send(self, order: pb.ControlTasksRequest) -> pb.ControlTasksResponse:
        return await self._connection.call(TASKS.ControlTasks, order, patient=True)


class AsyncTasks(Calls):
    async def seats(self, job: Ref) -> list[Seat]:
        """List a running job's nodes, once its prologs have passed. Its command is on the first."""
        seats = (await self._seats(job)).seats
        return [Seat(s.node, s.tasks, s.cpus, s.gpus, s.memory_mib) for s in seats]

    @contextlib.asynccontextmanager
    async def launch(
        self,
        job: Ref,
        command: Sequence[StrPath],
        tasks: Sequence[Task],
        *,
        env: Mapping[str, str] | None = None,
        chdir: StrPath | None = None,
        terminal: os.terminal_size | None = None,
        inherit: bool = False,
        torch: bool = True,
        shares: Mapping[str, Share] | None = None,
        binding: Binding | None = None,
        mpi: bool = False,
        **container: Unpack[ContainerOptions],
    ) -> AsyncIterator[AsyncStep]:
        """Run `command` once for each task. A task's rank is its place in `tasks`.

        `env` is the whole environment, and like `chdir` by default the job's. Tasks that still run
        when the block is left, or when this process dies, are ended a few seconds later.

        With `inherit`, the tasks have this process's umask and resource limits, and not the job's.
        Without `torch`, they get none of PyTorch's variables, such as RANK. With `mpi`, the tasks
        of an MPI program form one world, and a rank that aborts ends the step.

        Each task runs in a container of `image`, or by default of the job's image, if it has one.
        """
        if unknown := container.keys() - ContainerOptions.__optional_keys__:
            raise TypeError(f"There is no option {min(unknown)!r}.")
        of_tasks = sorted({name for task in tasks for name in task.env})
        request = pb.RunTasksRequest(
            target=encode.target(job),
            key=secrets.token_hex(8),
            attempt=(await self._seats(job)).attempt,
            arguments=commands.arguments(command),
            directory=b"" if chdir is None else commands.directory(chdir),
            environment=_entries(env or {}),
            tasks=map(_task, tasks),
            shares={node: pb.StepShare(**asdict(it)) for node, it in (shares or {}).items()},
            binding=binding and _binding(binding),
            terminal=encode.terminal(terminal) if terminal else None,
            umask=commands.umask() if inherit else None,
            resource_limits=encode.own_rlimits(exact="CCS_NODE" in os.environ) if inherit else None,
            no_torch_variables=not torch,
            container=encode.container(container, of_tasks),
            mpi=mpi_world.describe([task.node for task in tasks]) if mpi else None,
        )
        if torch and tasks and tasks[0].node == os.environ.get("CCS_NODE"):
            request.master_port = free_port(secrets.choice(PORTS))

        def advance(response: pb.RunTasksResponse) -> None:
            request.offsets[response.node or tasks[0].node] += 0
            if response.node:
                request.offsets[response.node] = response.offset

        responses = self._connection.stream(TASKS.RunTasks, request, advance, renew=False)
        async with contextlib.aclosing(responses):
            await anext(responses, None)
            yield AsyncStep(self._connection, request, responses)

    async def inspect_nodes(self) -> list[Inspection]:
        """Report which limits each real node can enforce, if its agent answers."""
        found = (await self._call(TASKS.InspectNodes, pb.InspectNodesRequest())).inspections
        return [Inspection(each.node, dict(each.unenforced), (*each.busy_gpus,)) for each in found]

    async def _seats(self, job: Ref) -> pb.ListSeatsResponse:
        query = pb.ListSeatsRequest(target=encode.target(job))
        while not (listed := await self._call(TASKS.ListSeats, query)).seats:
            pass  # The island has already waited, so no pause is needed.
        return listed


class Step(Blocking[AsyncStep]):
    """Other threads may write, signal, stop and resize while one iterates."""

    __iter__ = blocking_stream(AsyncStep.__aiter__)
    write = blocking(AsyncStep.write)
    signal = blocking(AsyncStep.signal)
    stop = blocking(AsyncStep.stop)
    resize = blocking(AsyncStep.resize)


class Tasks(Blocking[AsyncTasks]):
    seats = blocking(AsyncTasks.seats)
    inspect_nodes = blocking(AsyncTasks.inspect_nodes)
    launch = blocking_context(AsyncTasks.launch, Step)


def _task(task: Task) -> pb.StepTask:
    return pb.StepTask(
        node=task.node,
        environment=_entries(task.env),
        stdin=task.stdin,
        arguments=commands.arguments(task.command) if task.command else (),
        gpus=task.gpus,
        host_cpus=task.host_cpus,
    )


def _binding(binding: Binding) -> pb.Binding:
    return pb.Binding(**binding._asdict())


def _entries(variables: Mapping[str, str]) -> list[bytes]:
    return [os.fsencode(f"{name}={value}") for name, value in variables.items()]
