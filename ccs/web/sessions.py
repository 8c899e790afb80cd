"""Interactive sessions: start one, follow it, and open it.

The handlers block, in threads, since an app's scripts do. No app is served from here: `open` leads
to the gateway, which has another port and a host name for each session.
"""

import functools
import secrets
import threading
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import timedelta

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ccs import launchers
from ccs.client import wording
from ccs.client.client import Client
from ccs.client.results import Offer, Refused
from ccs.model.errors import CcsError, NotFound
from ccs.model.notation import count
from ccs.sessions.apps import App, all_apps, find_app
from ccs.sessions.forms import PREFIX, Form
from ccs.sessions.gateway import Gateway
from ccs.sessions.preprocess import Wish, may_ask
from ccs.sessions.session import standing
from ccs.sessions.sessions import Sessions
from ccs.web.booking import Choice, as_typed
from ccs.web.pages import done, html, page

_FIELDS = ("time", "cpus", "gpus", "mem", "at", "name", "partition", "account", "chdir")
_MOST_DRAFTS = 100
_ENDED_SHOWN = timedelta(days=1)


class _Desk:
    """What lasts as long as the server does."""

    def __init__(self, app: Starlette) -> None:
        self.sessions = Sessions(Client(app.state.island), app.state.island)
        self.drafts: dict[str, tuple[Wish, Form]] = {}
        try:  # A port that is known beforehand can be forwarded together with that of the pages.
            self.gateway = Gateway(min(app.state.door.port + 1, 65535))
        except CcsError:
            self.gateway = Gateway()

    def draft(self, request: Request) -> tuple[Wish, Form]:
        if (found := self.drafts.get(request.path_params["key"])) is None:
            raise NotFound("This form has been sent already, or is too old. Start the app anew.")
        return found


_desk_of = functools.cache(_Desk)
_making = threading.Lock()


def _blocking(
    handler: Callable[[Request, _Desk, FormData], Response],
) -> Callable[[Request], Awaitable[Response]]:
    def work(request: Request, given: FormData) -> Response:
        with _making:
            desk = _desk_of(request.app)
        return handler(request, desk, given)

    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(work, request, await request.form(max_files=0))

    return endpoint


def overview(request: Request, desk: _Desk, _: FormData) -> Response:
    sessions = desk.sessions.list(_ENDED_SHOWN)[::-1]
    sessions.sort(key=lambda session: session.phase.is_final)
    apps = all_apps()
    working = [app for app in apps.values() if isinstance(app, App)]
    broken = [str(error) for error in apps.values() if not isinstance(error, App)]
    return page(request, "sessions.html", sessions=sessions, apps=working, broken=broken)


def new(request: Request, desk: _Desk, _: FormData) -> Response:
    app = find_app(request.path_params["app"])
    values = dict.fromkeys(_FIELDS, "") | app.section("request")
    places = [(name, "This island" if name == "ccs" else name) for name in launchers.names()]
    return page(
        request, "session_new.html", app=app, values=values, places=places, asks=may_ask(app)
    )


def preview(request: Request, desk: _Desk, given: FormData) -> Response:
    try:
        return html("session_start.html", start=desk.sessions.foresee(_wish(request, given)))
    except Refused as refusal:
        return _refusal(refusal)


def start(request: Request, desk: _Desk, given: FormData) -> Response:
    try:
        return _proceed(desk, _wish(request, given))
    except Refused as refusal:
        return _refusal(refusal)


def form(request: Request, desk: _Desk, _: FormData) -> Response:
    wish, asked = desk.draft(request)
    return page(request, "session_form.html", app=wish.app, form=asked, path=request.url.path)


def answer(request: Request, desk: _Desk, given: FormData) -> Response:
    wish, asked = desk.draft(request)
    values = {
        it.name: [str(each) for each in given.getlist(PREFIX + it.name)] for it in asked.fields
    }
    response = _proceed(
        desk, replace(wish, answers={**wish.answers, asked.name: asked.read(values)})
    )
    desk.drafts.pop(request.path_params["key"], None)
    return response


def one(request: Request, desk: _Desk, _: FormData) -> Response:
    session = desk.sessions.get(request.path_params["id"])
    try:
        log = desk.sessions.log(session).strip()
    except CcsError as error:
        log = str(error)
    return page(request, "session.html", session=session, log=log, port=desk.gateway.port)


def open_(request: Request, desk: _Desk, _: FormData) -> Response:
    session = desk.sessions.get(request.path_params["id"])
    return done("", go=desk.gateway.link(desk.sessions.way_to(session)))


def extend(request: Request, desk: _Desk, given: FormData) -> Response:
    session = desk.sessions.get(request.path_params["id"])
    desk.sessions.extend(session, str(given.get("by", "")))
    return done(standing(desk.sessions.get(session.id)))


def cancel(request: Request, desk: _Desk, _: FormData) -> Response:
    session = desk.sessions.get(request.path_params["id"])
    desk.sessions.stop(session)
    return done(f"Session {session.id} is cancelled.")


def _wish(request: Request, given: FormData) -> Wish:
    texts = {name: str(given.get(name, "")).strip() for name in _FIELDS}
    app = find_app(request.path_params["app"], str(given.get("launcher", "")))
    return Wish(app, {name: text for name, text in texts.items() if text})


def _proceed(desk: _Desk, wish: Wish) -> Response:
    if isinstance(step := desk.sessions.prepare(wish), Wish):
        return done("", go=f"/sessions/{desk.sessions.start(step).id}")
    for old in [*desk.drafts][:-_MOST_DRAFTS]:
        desk.drafts.pop(old, None)
    desk.drafts[key := secrets.token_hex(8)] = wish, step
    return done("", go=f"/sessions/forms/{key}")


def _refusal(refusal: Refused) -> Response:
    choices = [_choice(offer) for offer in refusal.offers]
    return html("answer.html", 409, message=str(refusal), choices=choices)


def _choice(offer: Offer) -> Choice:
    time = wording.length(offer.end - offer.start)
    size = count(offer.cpus, "CPU") + (f", {count(offer.gpus, 'GPU')}" if offer.gpus else "")
    changes: dict[str, object] = {"time": time, "cpus": offer.cpus, "at": as_typed(offer.start)}
    changes |= {"gpus": offer.gpus} if offer.gpus else {}
    return Choice(f"From {wording.when(offer.start)}", f"{size}, for {time}", changes)


ROUTES = [
    Route("/sessions", _blocking(overview)),
    Route("/sessions/new/{app}", _blocking(new)),
    Route("/sessions/new/{app}", _blocking(start), methods=["POST"]),
    Route("/sessions/new/{app}/preview", _blocking(preview), methods=["POST"]),
    Route("/sessions/forms/{key}", _blocking(form)),
    Route("/sessions/forms/{key}", _blocking(answer), methods=["POST"]),
    Route("/sessions/{id}", _blocking(one)),
    Route("/sessions/{id}/open", _blocking(open_), methods=["POST"]),
    Route("/sessions/{id}/extend", _blocking(extend), methods=["POST"]),
    Route("/sessions/{id}/cancel", _blocking(cancel), methods=["POST"]),
]
