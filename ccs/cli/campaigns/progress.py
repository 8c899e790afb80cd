"""Prints a campaign's progress: its state, its steps and its failures."""

import shutil
import sys
import time

import ccs
from ccs.cli.common.output import Styled, notice, print_facts, print_json, say, shorten, table
from ccs.client.campaigns.results import Campaign, CampaignState, Step, Tally
from ccs.display import wording
from ccs.display.campaigns import pilots, seconds, standing, tally
from ccs.model.errors import CcsError
from ccs.model.notation import count

COLOURS = {"running": "green", "paused": "yellow", "failed": "red", "cancelled": "bright_black"}

_BAR = 20
_EXAMPLE_LINES = 3
_MOST_GROUPS = 10
_STEP_HEADS = (
    *("STEP", "", "DONE", "RUNNING", "FREE", "WAITING", "FAILED"),
    *("MEAN", "LONGEST", "PRIORITY"),
)


def heading(campaign: Campaign) -> str:
    tasks = f"{campaign.tasks.total:,} task{'s' * (campaign.tasks.total != 1)}"
    steps = f" so far, in {len(campaign.steps)} steps" if len(campaign.steps) > 1 else ""
    results = f"Results: {campaign.stores[0]}"
    return f"Campaign {campaign.id} ({campaign.name}) has {tasks}{steps}. {results}"


def show(campaign: Campaign) -> None:
    say(standing(campaign))
    facts = {
        "Expected end": campaign.expected_end and wording.when(campaign.expected_end),
        "Pilots": pilots(campaign),
        "Done through": ", ".join(f"{it} {n:,}" for it, n in campaign.launchers.items()),
        "Results": ", or ".join(campaign.stores),
    }
    print_facts(facts, width=14)
    say()
    table(_STEP_HEADS, map(_step_row, campaign.steps), indent="  ", spare=("LONGEST", "", "MEAN"))
    _show_failures(campaign)
    if campaign.warnings:
        say()
    for warning in campaign.warnings:
        say(Styled("Warning: ", fg="yellow"), " ".join(warning.split()))
    if campaign.state is CampaignState.FAILED:
        notice(f"`ccs campaign retry {campaign.id}` runs just what is missing.")


def follow(client: "ccs.Client", campaign: Campaign, timeout: int | None, *, as_json: bool) -> int:
    """Show progress until the campaign ends, and return the exit status."""
    began, is_live = time.monotonic(), sys.stderr.isatty()
    warned: set[str] = set()
    try:
        while not campaign.state.is_final:
            if timeout is not None and time.monotonic() - began >= timeout:
                raise CcsError(f"Gave up waiting. {standing(campaign)}")
            try:
                campaign = client.campaigns.wait(campaign, 1 if is_live or timeout else 10)
            except TimeoutError:
                campaign = client.campaigns.get(campaign)
                for warning in campaign.warnings:
                    if (start := warning[:20]) not in warned:
                        warned.add(start)
                        _overwrite("", is_live)
                        notice(f"ccs: {' '.join(warning.split())}")
                _overwrite(_live_line(campaign), is_live)
    except KeyboardInterrupt:
        _overwrite("", is_live)
        notice(f"ccs: it goes on. `ccs campaign cancel {campaign.id}` ends it.")
        raise
    finally:
        _overwrite("", is_live)
    if as_json:
        print_json(campaign)
    elif campaign.state is CampaignState.FAILED:
        show(campaign)
    else:
        say(standing(campaign))
    return int(campaign.state is not CampaignState.DONE)


def _overwrite(line: str, is_live: bool) -> None:
    if is_live:
        sys.stderr.write(f"\r\x1b[K{shorten(line, shutil.get_terminal_size().columns - 1)}")
        sys.stderr.flush()


def _live_line(campaign: Campaign) -> str:
    outlook = f"ends {wording.distance(campaign.expected_end)}" if campaign.expected_end else ""
    if not any(pilot.state == "running" for pilot in campaign.pilots):
        outlook = (
            "paused" if campaign.state is CampaignState.PAUSED else f"pilots: {pilots(campaign)}"
        )
    return f"{_bar(campaign.tasks)} {tally(campaign.tasks)}{outlook and '; '}{outlook}"


def _bar(tasks: Tally) -> str:
    filled = _BAR * tasks.done // (tasks.total or 1)
    return "█" * filled + "·" * (_BAR - filled)


def _step_row(step: Step) -> tuple[str, ...]:
    tasks = step.tasks
    running, free, waiting, failed = (
        f"{n:,}" if n else "" for n in (tasks.running, tasks.free, tasks.waiting, tasks.failed)
    )
    return (
        *(step.name, _bar(tasks), f"{tasks.done:,}", running, free, waiting),
        Styled(failed, fg="red"),
        seconds(step.mean_seconds),
        seconds(step.longest_seconds or None),
        str(step.priority or ""),
    )


def _show_failures(campaign: Campaign) -> None:
    for group in campaign.failures[:_MOST_GROUPS]:
        step = f"{group.step}, " if len(campaign.steps) > 1 else ""
        tries = f"{group.tries:,} {'try' if group.tries == 1 else 'tries'}"
        final = f", and {count(group.tasks, 'task')} for good" if group.tasks else ""
        say()
        say(
            Styled(f"  {step}{group.kind}", fg="red" if group.tasks else "yellow"),
            f": {tries}{final}",
        )
        if group.example_number:
            example = f"task {group.example_number} ({group.example_name}) on {group.example.node}"
            say(Styled(f"    such as {example}{':' * bool(group.example.message)}", dim=True))
        for line in group.example.message.splitlines()[-_EXAMPLE_LINES:]:
            say("    ", shorten(line, 300))
    if (more := len(campaign.failures) - _MOST_GROUPS) > 0:
        say(f"  ...and {count(more, 'more kind')}, which --json has.")
