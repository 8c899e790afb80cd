"""Why a try did not succeed. Each says whose fault it was."""


class Failure(Exception):
    """The task's. It costs a try."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class Unfit(Exception):
    """The node's. The pilot gives its tasks back, and leaves."""


class Interrupted(Exception):
    """Nobody's: the pilot is being stopped, or the lease is gone."""
