"""A campaign in words, for the command line and the web."""

from collections import Counter

from ccs.client.campaigns.results import Campaign, Tally
from ccs.display.wording import clock
from ccs.model.notation import count, format_duration


def tally(tasks: Tally) -> str:
    skipped = f" ({tasks.skipped:,} skipped)" if tasks.skipped else ""
    others = (
        f", {n:,} {what}" for n, what in ((tasks.running, "running"), (tasks.failed, "failed")) if n
    )
    return f"{tasks.done:,} of {tasks.total:,} done{skipped}{''.join(others)}"


def seconds(value: float | None) -> str:
    if value is None:
        return ""
    if value < 1:
        return f"{value * 1000:.3g}ms"
    return f"{value:.1f}s" if value < 60 else format_duration(round(value))


def standing(campaign: Campaign) -> str:
    state = campaign.state
    verb = {state.FAILED: "has failed", state.DRAFT: "is being made"}.get(state, f"is {state}")
    when = ""
    if campaign.ended:
        when = f", after {seconds((campaign.ended - campaign.created).total_seconds())}"
    line = f"Campaign {campaign.id} ({campaign.name}) {verb}{when}: {tally(campaign.tasks)}."
    return f"{line} {campaign.reason or ''}".strip()


def pilots(campaign: Campaign) -> str:
    if campaign.state.is_final:
        return ""
    states = Counter(pilot.state for pilot in campaign.pilots)
    cpus = sum(pilot.cpus for pilot in campaign.pilots if pilot.state == "running")
    words = [f"{states['running']} running with {count(cpus, 'CPU')}"] if cpus else []
    if states["starting"]:
        words.append(f"{states['starting']} starting")
    if waiting := states["wanted"] + states["pending"]:
        starts = [each.start for each in campaign.pilots if each.state == "pending" and each.start]
        words.append(f"{waiting} waiting" + (f" until {clock(min(starts))}" if starts else ""))
    return ", ".join(words) or "none"
