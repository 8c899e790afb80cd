"""How a step's CPUs on a node are divided among its tasks. See `Binding` in tasks.proto."""

from enum import IntEnum
from typing import NamedTuple


class Unit(IntEnum):
    EVEN_PART = 0
    THREAD = 1
    CORE = 2
    DOMAIN = 3
    NODE = 4


class Order(IntEnum):
    BLOCK = 0
    CYCLIC = 1
    INTERLEAVED = 2


class Binding(NamedTuple):
    unit: Unit = Unit.EVEN_PART
    order: Order = Order.BLOCK
    cpus_per_task: int = 1
    one_thread_per_core: bool = False
    most_tasks_per_domain: int = 0
    closest_gpus: bool = False
