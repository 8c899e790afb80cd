"""The resource limits (`ulimit`) that a job or a task takes from the process that asked for it."""

import resource
from collections.abc import Iterable
from typing import TypeAlias

Rlimit: TypeAlias = tuple[int, int, int | None]
"""A resource's number, its soft limit and its hard limit. Without a hard limit, it only raises."""

_UNLIMITED = 2**64 - 1


def current(number: int) -> tuple[int, int]:
    soft, hard = resource.getrlimit(number)
    return soft & _UNLIMITED, hard & _UNLIMITED


def changes(limits: Iterable[Rlimit]) -> dict[int, tuple[int, int]]:
    """The arguments for `setrlimit` that apply these limits in turn. No hard limit is raised."""
    before: dict[int, tuple[int, int]] = {}
    found: dict[int, tuple[int, int]] = {}
    for number, soft, hard in limits:
        old_soft, old_hard = found.get(number) or before.setdefault(number, current(number))
        if hard is not None:
            found[number] = min(soft, hard, old_hard), min(hard, old_hard)
        elif soft > old_soft:
            found[number] = min(soft, old_hard), old_hard
    return {
        number: (_signed(soft), _signed(hard))
        for number, (soft, hard) in found.items()
        if (soft, hard) != before[number]
    }


def _signed(limit: int) -> int:
    return limit if limit < 2**63 else resource.RLIM_INFINITY
