"""When an attempt's processes are due for SIGTERM and for SIGKILL, on the monotonic clock."""

import math
import time

# Leftover processes get a moment to end by themselves, as the `tee` in `exec > >(tee log)` does.
# After that their grace is short, because the next job is waiting.
LEFTOVER_LINGER_SECONDS = 0.2
LEFTOVER_GRACE_SECONDS = 1
KILL_AGAIN_SECONDS = 0.2


class KillTimer:
    def __init__(self, limit: int, grace: int, gone_by: int) -> None:
        self.revise(limit, grace, gone_by)
        self._began = self._stop_at = self._most_grace = math.inf
        self._terminated_at: float | None = None

    def revise(self, limit: int, grace: int, gone_by: int) -> None:
        """Take the times of a new order. The limit still counts from the job's start."""
        self._limit = limit
        self.grace = grace
        self._gone_by = time.monotonic() + gone_by - time.time()

    def begin(self) -> None:
        self._began = time.monotonic()

    def stop(self, after: float, grace: float) -> None:
        """Bring SIGTERM forward. A grace that has begun is not cut short."""
        if not self.is_ending:
            self._stop_at = min(self._stop_at, time.monotonic() + after)
            self._most_grace = min(self._most_grace, grace)

    def kill(self) -> None:
        self._terminated_at = -math.inf

    def on_terminated(self) -> None:
        self._terminated_at = time.monotonic()

    @property
    def is_stopped(self) -> bool:
        return self._stop_at < math.inf

    @property
    def is_ending(self) -> bool:
        return self._terminated_at is not None

    @property
    def ends_by_limit(self) -> bool:
        return self._began + self._limit <= self._stop_at

    @property
    def term_at(self) -> float:
        return min(self._began + self._limit, self._stop_at)

    @property
    def kill_at(self) -> float:
        if self._terminated_at is None:
            return math.inf
        return min(self._terminated_at + min(self.grace, self._most_grace), self._gone_by)
