"""Where the managers run, and how other hosts reach them."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Head:
    addresses: tuple[str, ...] = ()
    """Of the head and its standbys. With none, the island listens on Unix sockets only."""
    database: str | None = None
    """The URL of a PostgreSQL database, in place of SQLite."""
