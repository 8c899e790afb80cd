"""The commands `ccs show` and `ccs why`."""

from dataclasses import asdict

import click

import ccs
from ccs.cli.common.options import ID, pass_client
from ccs.cli.common.output import Styled, print_facts, print_json, say
from ccs.cli.views.ls import record_table
from ccs.cli.views.nodes import nodes_in
from ccs.display import wording
from ccs.display.conditions import conditions
from ccs.display.request_details import facts
from ccs.model.hosts import fold_hosts
from ccs.model.states import State


@click.command()
@click.argument("id", type=ID)
@pass_client
def show(client: "ccs.Client", id: str, as_json: bool) -> None:
    """Tell a request's whole story: what it asked for, what it got, and what happened when.

    \b
    Examples:
      ccs show 7
      ccs show 9_42 --json
    """
    story = client.story(id)
    record = story.record
    if as_json:
        details = {
            "arguments": story.arguments,
            "directory": story.directory and str(story.directory),
            "output": story.output and str(story.output),
            "image": story.image,
            "mounts": story.mounts,
            "idle_gpus": story.idle_gpus,
            "next_time": story.next_time,
            "history": [asdict(event) for event in story.history],
        }
        print_json(wording.as_document(record) | details)
        return
    say(Styled(wording.standing(record), bold=True, fg=wording.STATE_COLOURS[record.state]))
    print_facts(facts(story))
    times = [wording.clock(event.time, exact=True) for event in story.history]
    if times:
        say()
    width = max(map(len, times), default=0)
    for time, event in zip(times, story.history, strict=True):
        text = wording.with_local_times(event.text) or event.what
        say(Styled(f"  {time:{width}}  ", dim=True), text)


@click.command()
@click.argument("id", type=ID)
@pass_client
def why(client: "ccs.Client", id: str, as_json: bool) -> None:
    """Say why a request does not start sooner: what holds it back, and what would help.

    \b
    Examples:
      ccs why 7
    """
    answer = client.why(id)
    is_blocked = answer.record.state is State.BLOCKED and not as_json
    nodes = nodes_in(client, answer.record.partition) if is_blocked else []
    if as_json:
        print_json(
            {
                "id": answer.record.id,
                "text": answer.text,
                "resource": answer.resource,
                "blockers": [wording.as_document(record) for record in answer.blockers],
                "last_move": answer.last_move,
                "moved_by": answer.moved_by,
                "record": wording.as_document(answer.record),
            }
        )
        return
    say(Styled(wording.standing(answer.record), bold=True))
    if not answer.record.state.is_final and answer.text != "It runs.":
        for line in wording.reasons(answer):
            if line != "It runs.":
                say(line)
        # The lines above have told these already.
        told = dict.fromkeys(("lapses", "yields", "borrows", "urgent"), "")
        print_facts(conditions(answer.record) | told)
    if out := [node.name for node in nodes if not node.up]:
        say(f"No work goes to {fold_hosts(out)}. `ccs nodes` says why.")
    if answer.blockers:
        say()
        say("In its way:")
        record_table({"": answer.blockers}, indent="  ")
