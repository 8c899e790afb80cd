"""The mail at a campaign's end."""

import os
from urllib.parse import quote_from_bytes

from ccs.client.campaigns.files import is_remote
from ccs.model.notation import format_duration
from ccs.rpc.v1 import campaign_pb2 as pb

_MOST_GROUPS = 10


def _link_to_results(campaign: pb.Campaign) -> str:
    store = campaign.stores[0]
    return os.fsdecode(store) if is_remote(store) else f"file://{quote_from_bytes(store)}"


def compose(campaign: pb.Campaign, web: str) -> tuple[str, str]:
    """Return the mail's subject and text."""
    is_done = campaign.state == pb.CAMPAIGN_STATE_DONE
    title = f"Campaign {campaign.id} ({' '.join(campaign.name.split())})"
    subject = f"{title} {'is done' if is_done else 'has failed'}"
    took = format_duration(max(0, round(campaign.ended - campaign.created)))
    lines = [f"{subject}, after {took}. {campaign.reason}".strip(), ""]
    for step in campaign.steps:
        left = step.waiting + step.free
        counts = (step.done, "done"), (step.failed, "failed"), (left, "not run")
        tally = ", ".join(f"{number:,} {what}" for number, what in counts if number)
        lines.append(f"{step.name}: {tally or 'no tasks'}")
    lines += ["", f"Results: {_link_to_results(campaign)}"]
    if web:
        lines.append(f"Download, while `ccs web` runs: {web}/campaigns/{campaign.id}/results.zip")
    if len(campaign.stores) > 1:
        lines.append(f"Some may be in other stores: see `ccs campaign export {campaign.id}`.")
    if failures := [group for group in campaign.failures if group.tasks]:
        lines += ["", "Failures:"]
        lines += (
            f"  {campaign.steps[group.step].name}, {group.kind}: {group.tasks:,}, "
            f"such as task {group.example_number}"
            for group in failures[:_MOST_GROUPS]
        )
    if not is_done:
        lines += ["", f"`ccs campaign show {campaign.id}` says more."]
        lines.append(f"`ccs campaign retry {campaign.id}` runs what is missing.")
    return subject, "\n".join(lines) + "\n"
