"""The commands of `ccs session`."""

import contextlib
import functools
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from datetime import datetime, timedelta
from typing import Any

import click

import ccs
from ccs.cli.common import request_command
from ccs.cli.common.confirm_losses import agree_to, yes_option
from ccs.cli.common.counteroffer import is_attended
from ccs.cli.common.offer_commands import offering
from ccs.cli.common.options import DURATION, Command, island_option, json_option, pair
from ccs.cli.common.output import Styled, notice, print_json, print_result, printable, say, table
from ccs.cli.jobs.submit import connect
from ccs.display import wording
from ccs.model.errors import CcsError, InvalidInput, Unreachable
from ccs.model.notation import listing
from ccs.parsing import flags
from ccs.sessions.apps import App, all_apps, find_app
from ccs.sessions.forms import Answers, Field, Form
from ccs.sessions.gateway import Gateway
from ccs.sessions.preprocess import REQUEST_KEYS, SessionRequest, json_object
from ccs.sessions.session import Phase, Session, standing
from ccs.sessions.sessions import Sessions

_COLOURS = {Phase.PENDING: "blue", Phase.READY: "green", Phase.FAILED: "red"}


_id_argument = click.argument("id")
_port_option = click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Of the link."
)


def _pass_sessions(command: Command) -> Command:
    """Add `--island`, and pass the user's sessions as the command's first argument."""

    @island_option
    @functools.wraps(command)
    def with_sessions(island: str | None, **values: Any) -> int | None:
        with ccs.Client(island) as client:
            return command(Sessions(client, island), **values)

    return with_sessions


@click.group()
def session() -> None:
    """Run an app on a node, and use it in your browser.

    \b
    Examples:
      ccs session start jupyterlab
      ccs session start jupyterlab --gpus 1 --at 'tomorrow 9am'
      ccs session open 7
    """


@session.command()
@json_option
def apps(as_json: bool) -> None:
    """List the apps that can be started."""
    rows = [
        (name, app.title, app.scripts.description) if isinstance(app, App) else (name, "", str(app))
        for name, app in all_apps().items()
    ]
    if as_json:
        print_json([dict(zip(("name", "title", "description"), row, strict=True)) for row in rows])
    else:
        table(("APP", "TITLE", "DESCRIPTION"), rows)


@session.command(
    cls=request_command.RequestCommand,
    params=[flags.OPTIONS[key] for key in REQUEST_KEYS],
)
@click.argument("app")
@click.option("--launcher", metavar="NAME", help="Start it on another cluster: slurm.")
@click.option("--answer", type=pair("field=value"), multiple=True, help="For a form.")
@click.option("--preset", type=pair("form=json"), multiple=True, help="Skips a form.")
@click.option("-d", "--detach", is_flag=True, help="Do not wait for it, and print no link.")
@_port_option
@island_option
@json_option
def start(
    app: str,
    launcher: str | None,
    answer: Sequence[tuple[str, str]],
    preset: Sequence[tuple[str, str]],
    detach: bool,
    port: int,
    island: str | None,
    as_json: bool,
    **values: Any,
) -> None:
    """Start an app, wait until it is up, and print a link to it.

    The link works while this command runs. The session goes on without it. With --at or --json,
    it only books: `ccs session open` gives the link.

    \b
    Examples:
      ccs session start terminal
      ccs session start jupyterlab --cpus 4 --time 8h
      ccs session start jupyterlab --launcher slurm --partition gpu --gpus 1
    """
    asked = flags.given(values)
    presets = {form: json_object(text, f"The preset for {form}") for form, text in preset}
    spec = SessionRequest(find_app(app, launcher), _as_data(asked), presets)
    with ccs.Client(island) if spec.app.launcher else connect(island) as client:
        sessions = Sessions(client, island)
        prepared = _fill_in_forms(sessions, spec, answer, asks=is_attended() and not as_json)
        with offering(client, asked):
            started = sessions.start(prepared)
        if not (detach or as_json or started.fixed):
            return _serve(sessions, started, port)
    _report(started, as_json)
    if not as_json and not started.phase.is_final:
        notice(f"`ccs session open {started.id}` waits for it, and prints its link.")
    return None


@session.command("open")
@_id_argument
@_port_option
@_pass_sessions
def open_(sessions: Sessions, id: str, port: int) -> None:
    """Wait until a session is up, and print a link that works while this command runs."""
    _serve(sessions, sessions.get(id), port)


@session.command()
@click.option("-a", "--all", is_flag=True, help="Also those that have ended in the last week.")
@_pass_sessions
@json_option
def ls(sessions: Sessions, all: bool, as_json: bool) -> None:
    """List your sessions."""
    found = sessions.list(timedelta(weeks=1) if all else None)
    if as_json:
        print_json([_document(each) for each in found])
    elif found:
        heads = ("ID", "NAME", "STATE", "WHERE", "RESOURCES", "START", "END")
        table(heads, map(_row, found), spare=("RESOURCES", "WHERE"))
    else:
        notice("You have no session. `ccs session start jupyterlab` starts one.")


@session.command()
@_id_argument
@_pass_sessions
@json_option
def show(sessions: Sessions, id: str, as_json: bool) -> None:
    """Say where a session stands."""
    _report(sessions.get(id), as_json)


@session.command()
@_id_argument
@_pass_sessions
def logs(sessions: Sessions, id: str) -> None:
    """Print the end of what a session's app has written."""
    for line in sessions.log(sessions.get(id)).expandtabs().splitlines():
        say(line)


@session.command()
@_id_argument
@click.argument("by", type=DURATION, metavar="DURATION")
@yes_option
@_pass_sessions
@json_option
def extend(sessions: Sessions, id: str, by: int, yes: bool, as_json: bool) -> None:
    """Give a session more time, if nobody else's promise suffers."""
    found = sessions.get(id)
    agree_to(lambda: sessions.losses(found, by), "Extend it?", yes=yes, as_json=as_json)
    sessions.extend(found, by)
    _report(sessions.get(id), as_json)


@session.command()
@_id_argument
@_pass_sessions
@json_option
def cancel(sessions: Sessions, id: str, as_json: bool) -> None:
    """End a session, or take a pending one out of the plan."""
    sessions.stop(sessions.get(id))
    _report(sessions.get(id), as_json)


def _as_data(asked: Mapping[str, Any]) -> dict[str, str | int]:
    if isinstance(asked.get("time"), tuple):
        raise InvalidInput("A session takes one --time, and no range. It can be extended later.")
    data = {}
    for key, value in asked.items():
        if isinstance(value, datetime):
            value = int(value.timestamp())
        data[key] = ",".join(value) if isinstance(value, tuple) else value
    return data


def _fill_in_forms(
    sessions: Sessions, spec: SessionRequest, given: Sequence[tuple[str, str]], *, asks: bool
) -> SessionRequest:
    known: set[str] = set()
    while isinstance(step := sessions.prepare(spec), Form):
        answers: Answers = {}
        for each in step.fields:
            values = [value for name, value in given if name == each.name]
            if asks and not values and not each.hidden:
                answers[each.name] = _ask(each)
                continue
            try:
                answers[each.name] = each.read(values or each.defaults)
            except InvalidInput as error:
                raise InvalidInput(f"{error} Give it as --answer {each.name}=VALUE.") from None
        known |= answers.keys()
        spec = replace(spec, answers={**spec.answers, step.name: answers})
    if unused := {name for name, _ in given} - known:
        there = listing(sorted(known), 20) or "none"
        raise InvalidInput(f"No form that was asked has a field {min(unused)!r}. There is {there}.")
    return step


def _ask(field: Field) -> str | list[str]:
    choices = f" ({', '.join(filter(None, field.choices))})" if field.choices else ""
    question = f"{field.label or field.name}{choices} [{','.join(field.defaults)}]: "
    while True:
        print(printable(question), end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            raise click.Abort
        typed = [word.strip() for word in (line.split(",") if field.many else [line])]
        try:
            return field.read([] if typed == ["-"] else typed if any(typed) else field.defaults)
        except InvalidInput as error:
            notice(str(error))


def _serve(sessions: Sessions, current: Session, port: int) -> None:
    """Serve the session's link until the session ends or the user presses Ctrl-C."""
    said, link, pause = "", "", 0.1
    try:
        with Gateway(port) as gateway:
            while current.phase is not Phase.FAILED:
                if (text := standing(current, distances=False)) != said:
                    notice(standing(current))
                    said = text
                if current.phase is Phase.ENDED:
                    return
                if current.registration and link != (
                    link := gateway.link(sessions.way_to(current))
                ):
                    say(link)
                    notice("The link is yours alone, and works while this command runs.")
                time.sleep(pause := min(pause * 1.3, 3))
                with contextlib.suppress(Unreachable):
                    current = sessions.get(current.id)
    except KeyboardInterrupt:
        id = current.id
        notice(
            f"Session {id} goes on. `ccs session open {id}` returns to it, and `cancel` ends it."
        )
        sys.exit(130)
    raise CcsError(f"{standing(current)}\n`ccs session logs {current.id}` has all that it wrote.")


def _report(found: Session, as_json: bool) -> None:
    print_result(_document(found), standing(found), as_json)


def _document(found: Session) -> dict[str, object]:
    names = [it.name for it in fields(found) if it.name not in ("registration", "phase")]
    values = {name: getattr(found, name) for name in names} | {"state": found.phase}
    return {name: None if value == "" else value for name, value in values.items()}


def _row(found: Session) -> tuple[str, ...]:
    state = Styled(found.phase, fg=_COLOURS.get(found.phase))
    times = [wording.clock(time) if time else "" for time in (found.start, found.end)]
    if found.probable_start and not found.fixed:
        times = [wording.two_starts(found.probable_start, found.latest_start, wording.clock), ""]
    return (found.id, found.name, state, found.where, found.resources, *times)
