"""Who may do what."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Access:
    administrators: frozenset[str] = frozenset()
    operators: frozenset[str] = frozenset()
