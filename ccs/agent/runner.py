"""What real and emulated nodes have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple, Self

from ccs.rpc.internal import work_pb2 as pb


class Attempt(NamedTuple):
    id: int
    number: int
    chore: str

    @classmethod
    def of(cls, message: pb.Attempt) -> Self:
        return cls(message.id, message.number, message.chore)

    def to_proto(self) -> pb.Attempt:
        return pb.Attempt(id=self.id, number=self.number, chore=self.chore)


class Runner(ABC):
    """Carries out orders. An attempt is running, then finished, and then forgotten."""

    def __init__(self, nodes: Sequence[str]) -> None:
        self.nodes = nodes
        self.finished: dict[Attempt, pb.Finish] = {}
        self.on_finish: Callable[[pb.Finish], None] = lambda finish: None

    @property
    @abstractmethod
    def running(self) -> Collection[Attempt]: ...

    @abstractmethod
    def start(self, order: pb.Start) -> None:
        """Only for an attempt that is neither running nor finished."""

    @abstractmethod
    def update(self, order: pb.Start) -> None:
        """Take the seats and times of an order that may or may not be new."""

    @abstractmethod
    def stop(self, attempt: Attempt) -> None:
        """Like `update`, `kill` and `signal`, only for a running attempt."""

    @abstractmethod
    def kill(self, attempt: Attempt) -> None: ...

    @abstractmethod
    def signal(self, attempt: Attempt, number: int, only_if_caught: bool) -> None: ...

    @abstractmethod
    async def read(self, request: pb.Read) -> pb.Chunk: ...

    @abstractmethod
    async def write(self, request: pb.Write) -> pb.Written: ...

    def forget(self, attempt: Attempt) -> None:
        """Only for a finished attempt."""
        del self.finished[attempt]

    def _report(self, finish: pb.Finish) -> None:
        self.finished[Attempt.of(finish.attempt)] = finish
        self.on_finish(finish)
