"""The errors that only a store raises."""

from ccs.model.errors import CcsError, Unreachable


class Deposed(Unreachable):
    """Another host is the head now, or may be."""

    def __init__(self, message: str = "This host is no longer the island's head.") -> None:
        super().__init__(message)


class Unwritable(CcsError):
    """The store can be reached, but has refused a write. Usually its disk is full."""


class NewerFormat(CcsError):
    def __init__(self, store: object, found: int, known: int) -> None:
        super().__init__(
            f"The store {store} has format {found}, and this ccs knows formats up to {known}. "
            "Upgrade ccs, or restore a backup from before the upgrade."
        )
