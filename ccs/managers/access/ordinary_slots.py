"""The ordinary slots, which are not stored, as the planning manager last published them."""

from typing import NamedTuple

from ccs.model.slot import Size
from ccs.model.time import Instant, Seconds
from ccs.rpc.internal.planning_pb2 import Update


class Shape(NamedTuple):
    length: Seconds
    duration: Seconds
    size: Size


class OrdinarySlots:
    """A replan can move every slot while calls wait, so moves use bulk dict updates."""

    def __init__(self) -> None:
        self.starts: dict[int, Instant] = {}
        self.shapes: dict[int, Shape] = {}
        self.cancelled: frozenset[int] = frozenset()
        """Requests and arrays whose cancellation is not stored yet, because the disk is full."""

    def take(self, update: Update) -> None:
        if update.reset:
            self.starts.clear()
            self.shapes.clear()
            self.cancelled = frozenset(update.cancelled)
        for id in update.gone[:]:
            del self.starts[id], self.shapes[id]
        self.starts.update(zip(update.ids[:], update.starts[:], strict=True))
        for it in update.shapes[:]:
            shape = Shape(it.length, it.duration, Size(it.nodes, it.cpus, it.memory_mib, it.gpus))
            self.shapes.update(dict.fromkeys(it.ids[:], shape))
