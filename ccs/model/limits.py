"""The bounds on what an island accepts. docs/limits.md states them for users."""

from typing import Final

from ccs.model.time import YEAR

HORIZON: Final = 10 * YEAR
MAX_DURATION: Final = 5 * YEAR
MAX_WORK: Final = 10_000 * YEAR
MAX_ARRAY_SIZE: Final = 100_000
MAX_DEPENDENCIES: Final = 1_000
MAX_HOSTS: Final = 200_000
MAX_NODE_CPUS: Final = 65_536
MAX_NODE_GPUS: Final = 1_024
MAX_NODE_RESOURCES: Final = 16
"""The most resources that a site may declare for one node."""
MAX_COUNT: Final = 100_000_000
"""The most nodes, tasks, CPUs or GPUs in one request, and the highest array index."""
MAX_MEMORY_MIB: Final = 2**40
MAX_NAME_LENGTH: Final = 200
MAX_LABELS: Final = 32
MAX_LABELS_LENGTH: Final = 4_096
MAX_SCRIPT_BYTES: Final = 1024 * 1024
"""The limit for a script and its arguments together."""
MAX_ENVIRONMENT_BYTES: Final = 1024 * 1024
MAX_PAGE_SIZE: Final = 1_000
MAX_UNFINISHED: Final = 500_000
"""The most unfinished requests of one user. The next three limits are per user too."""
MAX_OPEN_STREAMS: Final = 4_000
MAX_OPEN_CALLS: Final = 20_000
MAX_OPEN_BYTES: Final = 256 * 1024 * 1024

RESOURCE_LIMITS: Final = (
    *("AS", "CORE", "CPU", "DATA", "FSIZE", "MEMLOCK", "MSGQUEUE", "NICE"),
    *("NOFILE", "NPROC", "RSS", "RTPRIO", "RTTIME", "SIGPENDING", "STACK"),
)
"""The rlimits that pass to jobs and tasks. LOCKS does not, since it marks a job's processes."""
