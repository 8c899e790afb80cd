"""Finds a policy by its name in the table, or as `FILE.py:Class`."""

import runpy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Final

from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_DURATION
from ccs.model.notation import listing
from ccs.model.time import Instant, Seconds
from ccs.planner import policies, policy_balanced
from ccs.planner.policies import Policy, W, Waiting

POLICIES: Final[dict[str, Callable[..., Policy]]] = {
    "balanced": policy_balanced.Balanced,
    "balanced-fairshare": policy_balanced.BalancedFairShare,
    "fcfs": policies.FirstComeFirstServed,
    "sjf": policies.ShortestJobFirst,
    "ljf": policies.LongestJobFirst,
    "fairshare": policies.FairShare,
    "dynp": policies.DynP,
}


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
    """Wraps a site's policy to report its faults, which would otherwise surface in the planner."""

    def __init__(self, name: str, policy: Any) -> None:
        self._name = name
        self._policy = policy
        # The planner tests for these methods, so they must exist only if the policy has them.
        for method in "charge", "learn", "survey":
            if hasattr(policy, method):
                setattr(self, method, partial(self._tell, method))
        if callable(getattr(policy, "patience", None)):
            self.patience = partial(self._seconds, "patience")
        if callable(getattr(policy, "slack", None)):
            self.slack = partial(self._seconds, "slack")
        if hasattr(policy, "orders"):
            self.orders = self._orders

    def order(self, waiting: Sequence[W], now: Instant) -> Iterable[W]:
        with self._blamed():
            return _whole(self._policy.order(list(waiting), now), waiting)

    def _orders(self, waiting: Sequence[W], now: Instant) -> list[list[W]]:
        with self._blamed():
            orders = [_whole(order, waiting) for order in self._policy.orders(list(waiting), now)]
            if not orders:
                raise _BadAnswer("at least one order")
            return orders

    def _seconds(self, method: str, request: Waiting, *more: Seconds) -> Seconds:
        with self._blamed():
            seconds = getattr(self._policy, method)(request, *more)
            if not (isinstance(seconds, int | float) and 0 <= seconds <= MAX_DURATION):
                raise _BadAnswer(f"a {method} from 0 to {MAX_DURATION} seconds, not {seconds!r}")
            return int(seconds)

    def _tell(self, method: str, *news: object) -> None:
        with self._blamed():
            getattr(self._policy, method)(*news)

    @contextmanager
    def _blamed(self) -> Iterator[None]:
        try:
            yield
        except _BadAnswer as error:
            raise InvalidInput(f"The policy {self._name} must return {error}.") from None
        except Exception as error:
            raise InvalidInput(
                f"The policy {self._name} failed: {type(error).__name__}: {error}"
            ) from error


class _BadAnswer(Exception):
    """Says what the policy should have returned."""


def _whole(answer: Iterable[W], waiting: Sequence[W]) -> list[W]:
    order = list(answer)
    if len(order) != len(waiting) or set(order) != set(waiting):
        raise _BadAnswer("each request exactly once")
    return order
