"""The client's part in a step's MPI: it completes the fences, and sees when the step must end."""

import secrets
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from ccs.rpc.v1.tasks_pb2 import MpiEvent, MpiWorld


class Failure(NamedTuple):
    rank: int
    code: int
    """The exit code for the tasks that fail from now on, which is never 0."""
    deed: str
    """What the rank did, as a sentence without its subject."""


def describe(nodes: Sequence[str]) -> MpiWorld:
    """Return a new world for tasks on `nodes`, which are in the order of the ranks."""
    places = {node: place for place, node in enumerate(dict.fromkeys(nodes))}
    name = f"ccs-{secrets.token_hex(22)}"
    return MpiWorld(name=name, nodes=places, places=[places[node] for node in nodes])


class World:
    """Takes the events of all nodes. Those of one rank are in order, and those of two are not."""

    def __init__(self, world: MpiWorld) -> None:
        self._places = list(world.places)
        self._active: set[int] = set()
        """The ranks between their MPI_Init and their MPI_Finalize."""
        self._initialized: set[int] = set()
        self._exits: dict[int, int] = {}
        self._outsider: int | None = None
        """The first rank to exit without MPI_Init."""
        self._at_fence: set[int] = set()
        self._fence_kinds: set[int] = set()
        self._data: defaultdict[int, bytearray] = defaultdict(bytearray)
        self.failure: Failure | None = None

    def on_event(self, rank: int, event: MpiEvent) -> bytes | None:
        """Return what to send to all nodes, if the event completes a fence."""
        match event.kind:
            case MpiEvent.KIND_INIT:
                self._active.add(rank)
                self._initialized.add(rank)
                self._check_outsider()
            case MpiEvent.KIND_FINALIZE:
                self._active.discard(rank)
            case MpiEvent.KIND_ABORT:
                self._fail(rank, event.data[0], event.data[1:].decode(errors="replace"))
            case MpiEvent.KIND_DATA:
                self._data[rank] += event.data
            case MpiEvent.KIND_FENCE | MpiEvent.KIND_NODE_FENCE:
                self._data[rank] += event.data
                return self._arrive(rank, event.kind)
        return None

    def on_exit(self, rank: int, code: int) -> None:
        self._exits[rank] = code
        # A rank that exits with 0 may only have left out MPI_Finalize, while others still work.
        if code and rank in self._active:
            self._fail(rank, code, f"exited with code {code} before MPI_Finalize")
        if rank not in self._initialized and self._outsider is None:
            self._outsider = rank
        self._check_outsider()
        self._check_fence()

    def _arrive(self, rank: int, kind: int) -> bytes | None:
        if kind == MpiEvent.KIND_FENCE:
            self._at_fence.add(rank)
        else:
            own = self._places[rank]
            self._at_fence.update(each for each, at in enumerate(self._places) if at == own)
        self._fence_kinds.add(kind)
        if len(self._fence_kinds) > 1:
            self._fail(rank, 1, "uses another MPI library than others do; build all with one")
        self._check_fence()
        if self.failure or len(self._at_fence) < len(self._places):
            return None
        result = b"".join(self._data.values())
        for finished in (self._at_fence, self._fence_kinds, self._data):
            finished.clear()
        return len(result).to_bytes(8) + result

    def _check_outsider(self) -> None:
        if (rank := self._outsider) is not None and self._active:
            code = self._exits[rank]
            self._fail(
                rank,
                code,
                f"exited with code {code} without MPI_Init, in which others wait for it. For "
                "separate tasks, give --mpi=none to srun or --no-mpi to ccs exec",
            )

    def _check_fence(self) -> None:
        if self._at_fence and not self.failure and (gone := self._exits.keys() - self._at_fence):
            code = self._exits[rank := min(gone)]
            self._fail(rank, code, f"exited with code {code} while other ranks wait for it")

    def _fail(self, rank: int, code: int, deed: str) -> None:
        self.failure = self.failure or Failure(rank, code or 1, deed)
