"""The limits that a job is held to, beyond the resources that it has asked for."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Isolation:
    cgroups: bool = True
    processes_per_cpu: int = 4096
    """Threads count as processes."""
