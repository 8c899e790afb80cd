"""Which policy would have served a history best."""

from collections.abc import Sequence
from statistics import geometric_mean
from typing import Final, NamedTuple

from ccs.simulator.comparison import brief
from ccs.simulator.figures import Figures

_WORTH_A_CHANGE: Final = 0.95
_FEWEST_JOBS: Final = 200
_NEGLIGIBLE_ERROR: Final = 0.1
"""The share of the present mean wait below which all errors of the planned start count alike."""


class Recommendation(NamedTuple):
    policy: str
    reason: str
    scores: dict[str, float]
    """Each policy's four main figures, as one ratio to now. Lower is better."""


def recommend(replays: dict[str, Figures], present: str) -> Recommendation:
    """Pick the best policy. One that starves a few jobs to please the many does not win."""
    now = replays[present]
    scores = {name: geometric_mean(_ratios(figures, now)) for name, figures in replays.items()}
    shortest = min(figures.max_wait for figures in replays.values())
    decent = [name for name, it in replays.items() if it.max_wait <= 2 * shortest]
    best = min(decent, key=scores.__getitem__)
    if now.jobs < _FEWEST_JOBS:
        reason = f"Keep {present}: it takes {_FEWEST_JOBS} finished jobs to tell policies apart."
    elif not now.max_wait:
        reason = f"Keep {present}: no job had to wait."
    elif scores[best] > _WORTH_A_CHANGE:
        reason = f"Keep {present}: no other policy does clearly better."
    else:
        wait, slowdown, longest, _ = (f"{ratio - 1:+.0%}" for ratio in _ratios(replays[best], now))
        error, before = (brief(it.planned_start_error or 0) for it in (replays[best], now))
        reason = (
            f"Use {best}. Against {present}: mean wait {wait}, slowdown {slowdown}, "
            f"longest wait {longest}, and a planned start that is off by {error} ({before} now)."
        )
        return Recommendation(best, reason, scores)
    return Recommendation(present, reason, scores)


def _ratios(figures: Figures, base: Figures) -> Sequence[float]:
    """Compare mean wait, slowdown, longest wait and the error of the planned start.

    A second is added to the waits, since they can be zero. So can the error, where limits are
    exact, and without a floor its ratio would then outweigh any gain in the other three.
    """
    floor = _NEGLIGIBLE_ERROR * base.mean_wait + 1
    return (
        (figures.mean_wait + 1) / (base.mean_wait + 1),
        figures.mean_bounded_slowdown / base.mean_bounded_slowdown,
        (figures.max_wait + 1) / (base.max_wait + 1),
        max(figures.planned_start_error or 0, floor) / max(base.planned_start_error or 0, floor),
    )
