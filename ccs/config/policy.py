"""Finds a policy by its name in the table, or as `FILE.py:Class`."""

import runpy
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from ccs.model.errors import InvalidInput
from ccs.model.notation import listing
from ccs.model.time import Instant
from ccs.planner.policies import POLICIES, Policy, W


def load_policy(name: str, options: Mapping[str, object]) -> Policy:
    """`options` are the keyword arguments of the policy's class."""
    make = POLICIES.get(name) or _class_in_file(name)
    try:
        policy = make(**options)
    except Exception as error:
        raise InvalidInput(
            f"The policy {name} cannot be set up with the options {dict(options)}: {error}"
        ) from error
    return policy if name in POLICIES else _Checked(name, policy)


def _class_in_file(name: str) -> Callable[..., Policy]:
    file, _, attribute = name.rpartition(":")
    if not file.endswith(".py"):
        raise InvalidInput(
            f"There is no policy {name!r}. There are {listing(POLICIES, 20)}; "
            "your own is named as ./mine.py:Mine."
        )
    try:
        names = runpy.run_path(str(Path(file).expanduser()), run_name="ccs_policy")
    except Exception as error:
        raise InvalidInput(f"{file} cannot be loaded: {type(error).__name__}: {error}") from error
    found: Callable[..., Policy] | None = names.get(attribute)
    if found is None or not hasattr(found, "order"):
        raise InvalidInput(f"{file} has no class {attribute} with a method order(waiting, now).")
    return found


class _Checked:
    """Names a fault in someone's own policy, which would otherwise surface deep in the planner."""

    def __init__(self, name: str, policy: Policy) -> None:
        self._name = name
        self._policy = policy

    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        try:
            order = list(self._policy.order(list(waiting), now))
            complete = len(order) == len(waiting) and set(order) == set(waiting)
        except Exception as error:
            raise InvalidInput(
                f"The policy {self._name} failed: {type(error).__name__}: {error}"
            ) from error
        if not complete:
            raise InvalidInput(f"The policy {self._name} must return each request exactly once.")
        return order
