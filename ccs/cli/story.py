"""`show` and `why`."""

import shlex
from collections.abc import Mapping
from dataclasses import asdict

import click

import ccs
from ccs.cli import wording
from ccs.cli.conditions import conditions
from ccs.cli.listings import record_table
from ccs.cli.options import ID, island_option, json_option
from ccs.cli.output import Styled, print_json, say
from ccs.client.results import Record, Story
from ccs.model.hosts import fold_hosts
from ccs.model.notation import format_size, listing
from ccs.model.states import State
from ccs.model.terms import Kind


@click.command()
@click.argument("id", type=ID)
@island_option
@json_option
def show(id: str, island: str | None, as_json: bool) -> None:
    """Tell a request's whole story: what it asked for, what it got, and what happened when.

    \b
    Examples:
      ccs show 7
      ccs show 9_42 --json
    """
    with ccs.Client(island) as client:
        story = client.story(id)
    record = story.record
    if as_json:
        details = {
            "arguments": story.arguments,
            "directory": story.directory and str(story.directory),
            "output": story.output and str(story.output),
            "history": [asdict(event) for event in story.history],
        }
        print_json(wording.as_document(record) | details)
        return
    say(Styled(wording.standing(record), bold=True, fg=wording.STATE_COLOURS[record.state]))
    _list(_facts(story))
    times = [wording.clock(event.time, exact=True) for event in story.history]
    if times:
        say()
    width = max(map(len, times), default=0)
    for time, event in zip(times, story.history, strict=True):
        text = wording.with_local_times(event.text) or event.what
        say(Styled(f"  {time:{width}}  ", dim=True), text)


def _list(facts: Mapping[str, object]) -> None:
    for label, text in facts.items():
        if text:
            say(Styled(f"  {label:11}", dim=True), str(text))


def _facts(story: Story) -> dict[str, object]:
    record = story.record
    waits = record.state is not State.RUNNING and not record.state.is_final
    is_bounded = not wording.is_endless(record)
    took = ""
    if record.start and record.end and record.state.is_final:
        took = f", after {wording.length(record.end - record.start)}"
    return {
        "user": record.user,
        "array": f"{record.array_id}, as {record.kind} {record.id}"
        if record.array_index is not None
        else "",
        "runs": shlex.join(story.arguments),
        "directory": story.directory,
        "output": story.output,
        "gets": f"{wording.resources(record)} in partition {record.partition}",
        "emulated": "nothing is really run" if record.emulated else "",
        "nodes": fold_hosts(record.nodes),
        "inside": f"reservation {record.inside}" if record.inside else "",
        "piece" if record.restartable else "time limit": is_bounded
        and wording.length(record.time_limit),
        **conditions(record),
        "after": listing(record.after, most=20),
        "after any": listing(record.after_any, most=20),
        "not before": record.not_before and wording.when(record.not_before),
        "submitted": wording.when(record.submitted),
        "starts" if waits else "started": record.start and _start(record),
        "expected": wording.expectation(record),
        _end_label(record): is_bounded and record.end and wording.when(record.end) + took,
        "used": _used(record),
        "labels": ", ".join(f"{key}={value}" for key, value in sorted(record.labels.items())),
        "attempt": str(record.attempt) if record.attempt > 1 else "",
        "exit code": "" if record.exit_code is None else str(record.exit_code),
        "elements": f"`ccs ls {record.id}` lists them" if record.elements else "",
    }


def _used(record: Record) -> str:
    if record.cpu_time is None:
        return ""
    memory = record.peak_memory_mib
    peak = f", and {format_size(memory)} of memory at most" if memory else ""
    return f"{wording.length(record.cpu_time)} of CPU time{peak}"


def _start(record: Record) -> str:
    assert record.start
    return wording.start(record) if record.state is State.PLANNED else wording.when(record.start)


def _end_label(record: Record) -> str:
    if record.state.is_final:
        return "ended"
    if record.restartable:
        return "piece ends"
    if record.open_ended or record.extend:
        return "safe until"
    return "ends" if record.kind is Kind.RESERVATION else "ends by"


@click.command()
@click.argument("id", type=ID)
@island_option
@json_option
def why(id: str, island: str | None, as_json: bool) -> None:
    """Say why a request does not start sooner: what it lacks, and who has it.

    \b
    Examples:
      ccs why 7
    """
    with ccs.Client(island) as client:
        answer = client.why(id)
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
    if answer.record.state is not State.RUNNING and not answer.record.state.is_final:
        for text in filter(None, (answer.text, answer.last_move)):
            if not (answer.record.reason and text.endswith(f": {answer.record.reason}.")):
                say(wording.with_local_times(text))
        expected = {"expected": wording.expectation(answer.record)}
        _list(expected | conditions(answer.record) | {"lapses": ""})  # That has been said.
    if answer.blockers:
        say()
        say("In its way:")
        record_table(answer.blockers, fold=False, indent="  ")
