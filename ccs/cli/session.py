"""`session`, and its commands."""

import contextlib
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, replace
from datetime import datetime, timedelta
from typing import Any

import click

import ccs
from ccs.cli import request
from ccs.cli.choice import is_attended
from ccs.cli.offers import offering
from ccs.cli.options import DURATION, island_option, json_option, pair
from ccs.cli.output import Styled, notice, print_json, printable, say, table
from ccs.cli.submit import connect
from ccs.client import wording
from ccs.model.errors import CcsError, InvalidInput, Unreachable
from ccs.model.notation import listing
from ccs.sessions.apps import App, all_apps, find_app
from ccs.sessions.forms import Answers, Field, Form
from ccs.sessions.gateway import Gateway
from ccs.sessions.preprocess import REQUEST_KEYS, Wish, json_object
from ccs.sessions.session import Phase, Session, standing
from ccs.sessions.sessions import Sessions

_COLOURS = {Phase.PENDING: "blue", Phase.READY: "green", Phase.FAILED: "red"}


_id_argument = click.argument("id")
_port_option = click.option(
    "--port", type=click.IntRange(0, 65535), default=0, metavar="N", help="Of the link."
)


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


@session.command(cls=request.RequestCommand, params=[request.OPTIONS[key] for key in REQUEST_KEYS])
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
    asked = request.given(values)
    presets = {form: json_object(text, f"The preset for {form}") for form, text in preset}
    wish = Wish(find_app(app, launcher), _as_data(asked), presets)
    with ccs.Client(island) if wish.app.launcher else connect(island) as client:
        sessions = Sessions(client, island)
        prepared = _interview(sessions, wish, answer, asks=is_attended() and not as_json)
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
@island_option
def open_(id: str, port: int, island: str | None) -> None:
    """Wait until a session is up, and print a link that works while this command runs."""
    with _sessions(island) as sessions:
        _serve(sessions, sessions.get(id), port)


@session.command()
@click.option("-a", "--all", is_flag=True, help="Also those that have ended in the last week.")
@island_option
@json_option
def ls(all: bool, island: str | None, as_json: bool) -> None:
    """List your sessions."""
    with _sessions(island) as sessions:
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
@island_option
@json_option
def show(id: str, island: str | None, as_json: bool) -> None:
    """Say where a session stands."""
    with _sessions(island) as sessions:
        _report(sessions.get(id), as_json)


@session.command()
@_id_argument
@island_option
def logs(id: str, island: str | None) -> None:
    """Print the end of what a session's app has written."""
    with _sessions(island) as sessions:
        for line in sessions.log(sessions.get(id)).expandtabs().splitlines():
            say(line)


@session.command()
@_id_argument
@click.argument("by", type=DURATION, metavar="DURATION")
@island_option
@json_option
def extend(id: str, by: int, island: str | None, as_json: bool) -> None:
    """Give a session more time, if no promise suffers."""
    with _sessions(island) as sessions:
        sessions.extend(sessions.get(id), by)
        _report(sessions.get(id), as_json)


@session.command()
@_id_argument
@island_option
@json_option
def cancel(id: str, island: str | None, as_json: bool) -> None:
    """End a session, or take a pending one out of the plan."""
    with _sessions(island) as sessions:
        sessions.stop(sessions.get(id))
        _report(sessions.get(id), as_json)


@contextlib.contextmanager
def _sessions(island: str | None) -> Iterator[Sessions]:
    with ccs.Client(island) as client:
        yield Sessions(client, island)


def _as_data(asked: Mapping[str, Any]) -> dict[str, str | int]:
    if isinstance(asked.get("time"), tuple):
        raise InvalidInput("A session takes one --time, and no range. It can be extended later.")
    data = {}
    for key, value in asked.items():
        if isinstance(value, datetime):
            value = int(value.timestamp())
        data[key] = ",".join(value) if isinstance(value, tuple) else value
    return data


def _interview(
    sessions: Sessions, wish: Wish, given: Sequence[tuple[str, str]], *, asks: bool
) -> Wish:
    known: set[str] = set()
    while isinstance(step := sessions.prepare(wish), Form):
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
        wish = replace(wish, answers={**wish.answers, step.name: answers})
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
    """Until the session ends, or the user has had enough."""
    said, link, pause = "", "", 0.1
    try:
        with Gateway(port) as gateway:
            while current.phase is not Phase.FAILED:
                if (news := standing(current, distances=False)) != said:
                    notice(standing(current))
                    said = news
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
    if as_json:
        print_json(_document(found))
    else:
        say(standing(found))


def _document(found: Session) -> dict[str, object]:
    names = [it.name for it in fields(found) if it.name not in ("registration", "phase")]
    values = {name: getattr(found, name) for name in names} | {"state": found.phase}
    return {name: None if value == "" else value for name, value in values.items()}


def _row(found: Session) -> tuple[str, ...]:
    state = Styled(found.phase, fg=_COLOURS.get(found.phase))
    times = (wording.clock(time) if time else "" for time in (found.start, found.end))
    return (found.id, found.name, state, found.where, found.resources, *times)
