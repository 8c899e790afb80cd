"""Where a node's CPUs and GPUs lie in its hardware."""

from typing import NamedTuple


class Layout(NamedTuple):
    """Each tuple goes by the node's own numbers. It is empty if nothing is known."""

    cores: tuple[int, ...] = ()
    """For each CPU, a number that the threads of one core have in common."""
    domains: tuple[int, ...] = ()
    """The NUMA domain of each CPU."""
    gpu_domains: tuple[int, ...] = ()
    """The NUMA domain of each GPU, or -1."""
