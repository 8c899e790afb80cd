"""The errors that end a try. The class says whose fault it was."""


class Failure(Exception):
    """The task failed, which costs it a try."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class NodeFailure(Exception):
    """The node is at fault. The pilot returns its tasks and exits."""


class Interrupted(Exception):
    """The pilot is being stopped, or the lease is gone. Nobody is at fault."""
