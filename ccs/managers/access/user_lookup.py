"""Looks up users and groups in the head's user database."""

import grp
import os
import pwd
import time
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache

from ccs.config.current_user import own_name

_FRESH_SECONDS = 30

island_owner = own_name


def is_privileged(user: str) -> bool:
    """Tell whether this user's jobs could read the island's keys."""
    return user == island_owner() or uid_of(user) == 0


def uid_of(user: str) -> int | None:
    entry = _entry(user, _age())
    return entry.pw_uid if entry else None


def exists(name: str) -> bool:
    """Tell whether `name` is a known user or `@group`."""
    try:
        return bool(grp.getgrnam(name[1:]) if name.startswith("@") else pwd.getpwnam(name))
    except (KeyError, ValueError):
        return name == island_owner()


def is_among(user: str, people: Collection[str]) -> bool:
    """Tell whether `people`, a list of users and `@group`s, includes the user."""
    if user in people:
        return not user.startswith("@")
    names_groups = any(each.startswith("@") for each in people)
    return names_groups and not _groups(user, _age()).isdisjoint(people)


def _age() -> int:
    """Return a cache key that changes periodically. A directory service may be slow to ask."""
    return int(time.monotonic() / _FRESH_SECONDS)


@lru_cache(maxsize=4096)
def _entry(user: str, age: int) -> pwd.struct_passwd | None:
    try:
        entry = pwd.getpwnam(user)
    except (KeyError, ValueError):
        return None
    return entry if entry.pw_name == user else None  # Some directories ignore case.


@lru_cache(maxsize=4096)
def _groups(user: str, age: int) -> frozenset[str]:
    entry, names = _entry(user, age), set()
    for gid in os.getgrouplist(user, entry.pw_gid) if entry else ():
        with suppress(KeyError):
            names.add(f"@{grp.getgrgid(gid).gr_name}")
    return frozenset(names)
