"""The base class of real and emulated nodes."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Self

from ccs.model.machine import Island
from ccs.rpc.internal import work_pb2 as pb
from ccs.rpc.seats import unfold

_STARTS_AT_ONCE = 16


class Attempt(NamedTuple):
    id: int
    number: int
    chore: str = ""

    @classmethod
    def of(cls, message: pb.Attempt) -> Self:
        return cls(message.id, message.number, message.chore)

    @classmethod
    def named_in(cls, call: pb.Call) -> Self | None:
        """Return the attempt that a call is about, if it is about one."""
        match call.WhichOneof("request"):
            case "write" | "abandon" as kind:
                return cls.of(getattr(call, kind).attempt)
            case "list_seats":
                return cls.of(call.list_seats)
            case "follow":
                return cls(call.follow.step.target.id, call.follow.step.attempt)
            case "control":
                return cls(call.control.target.id, call.control.attempt)
        return None

    def to_proto(self) -> pb.Attempt:
        return pb.Attempt(id=self.id, number=self.number, chore=self.chore)


class Runner(ABC):
    """Carries out orders. An attempt is running, then finished, and then forgotten."""

    running: Collection[Attempt]

    def __init__(self, nodes: Sequence[str]) -> None:
        self.nodes = nodes
        self.finished: dict[Attempt, pb.Finish] = {}
        self.on_finish: Callable[[pb.Finish], None] = lambda finish: None
        self.on_report: Callable[[pb.Report], object] = lambda report: None
        self.environment: dict[str, str] = {}
        """What a job needs to find its island."""

    def configure(self, island: Island) -> None:  # noqa: B027
        """Apply the site's settings to everything that starts from now on."""

    @property
    def is_complete(self) -> bool:
        """Whether an attempt that this runner does not know has certainly never started here."""
        return True

    def mark_complete(self) -> None:  # noqa: B027
        """Note that the island has dealt with every attempt that this runner may have lost."""

    def set_lease(self, until: float) -> None:  # noqa: B027
        """Note until when, on this host's clock, no job of the node is run again elsewhere."""

    def report(self) -> pb.Report:
        """Report the nodes' whole current state."""
        return pb.Report()

    async def obey(self, orders: pb.Orders) -> None:
        for count, start in enumerate(orders.starts, 1):
            unfold(start)
            attempt = Attempt.of(start.attempt)
            if attempt in self.running:
                self.update(start)
            elif attempt not in self.finished:
                self.start(start)
            if count % _STARTS_AT_ONCE == 0:
                await asyncio.sleep(0)  # A long batch must not hold finishes back.
        for signal in orders.signals:
            if (attempt := Attempt.of(signal.attempt)) in self.running:
                self.signal(attempt, signal.number, signal.only_if_caught)
        for attempt in map(Attempt.of, orders.stops):
            if attempt in self.running:
                self.stop(attempt)
        for attempt in map(Attempt.of, orders.forgets):
            if attempt in self.running:
                self.kill(attempt)  # Its finish will bring another forget.
            elif attempt in self.finished:
                self.forget(attempt)

    async def answer(self, call: pb.Call) -> pb.Answer:
        if call.HasField("read"):
            answer = pb.Answer(chunk=await self.read(call.read))
        elif call.HasField("write"):
            answer = pb.Answer(written=await self.write(call.write))
        else:
            answer = await self.serve(call)
        answer.number = call.number
        return answer

    async def serve(self, call: pb.Call) -> pb.Answer:
        """Answer a call about tasks, or about the node itself."""
        return pb.Answer(refusal=f"{call.node} is emulated, so nothing can run there.")

    @abstractmethod
    def start(self, order: pb.Start) -> None:
        """Start an attempt that is neither running nor finished."""

    @abstractmethod
    def update(self, order: pb.Start) -> None:
        """Apply the resources and times of an order, which may be a repeat."""

    @abstractmethod
    def stop(self, attempt: Attempt) -> None:
        """Stop an attempt. As for `update`, `kill` and `signal`, the attempt must be running."""

    @abstractmethod
    def kill(self, attempt: Attempt) -> None: ...

    @abstractmethod
    def signal(self, attempt: Attempt, number: int, only_if_caught: bool) -> None: ...

    @abstractmethod
    async def read(self, request: pb.Read) -> pb.Chunk: ...

    @abstractmethod
    async def write(self, request: pb.Write) -> pb.Written: ...

    def forget(self, attempt: Attempt) -> None:
        """Drop a finished attempt."""
        del self.finished[attempt]

    def _report(self, finish: pb.Finish) -> None:
        self.finished[Attempt.of(finish.attempt)] = finish
        self.on_finish(finish)
