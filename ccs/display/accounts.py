"""Accounts, budgets, limits and shares in words."""

from collections.abc import Iterable, Mapping

from ccs.client.accounts import ServiceClass, Shares, Standing
from ccs.model.machine import TIME_LIMITS
from ccs.model.notation import format_duration


def hours(number: float) -> str:
    return f"{number:,.{0 if number >= 1000 else 2}f}".removesuffix(".00")


def percent(fraction: float | None) -> str:
    if fraction is None:
        return ""
    return "<1%" if 0 < fraction < 0.01 else f"{fraction:.0%}"


def limits(values: Mapping[str, int]) -> str:
    """Write limits as `--limit` takes them."""
    return ", ".join(
        f"{key}={format_duration(value) if key in TIME_LIMITS else value}"
        for key, value in values.items()
    )


def class_limits(it: ServiceClass) -> str:
    each = limits(it.member_limits)
    return "; ".join(filter(None, (limits(it.limits), each and f"each user: {each}")))


def budgets_left(standing: Standing) -> str:
    left = [
        f"{hours(it.left_hours or 0)} of {hours(it.limit_hours or 0)} {unit}-hours"
        for unit, it in (("CPU", standing.cpu), ("GPU", standing.gpu))
        if it
    ]
    return ", ".join(left) + (
        f" this {standing.period}" if left and standing.period != "ever" else ""
    )


def lineages(standings: Iterable[Standing]) -> dict[str | None, set[str | None]]:
    """Return for each account its own name and those of all above it."""
    found: dict[str | None, set[str | None]] = {None: set()}
    for row in (it for it in standings if not it.user):
        found[row.account] = {row.account} | found[row.parent]
    return found


def how_shares_count(shares: Shares) -> str:
    if shares.half_life is None:
        return (
            f"The policy {shares.policy} ignores shares; balanced-fairshare and fairshare count "
            "them. Limits and budgets hold all the same. Use is that of the last 30 days."
        )
    half_life = format_duration(int(shares.half_life.total_seconds()))
    return (
        f"The policy {shares.policy} favours those whose use is least for their share. Use halves "
        f"in {half_life}, and running work counts up to its limit."
    )
