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
from ccs.client.client import Client
from ccs.client.results import Offer, Refused
from ccs.display import wording
from ccs.display.offers import time_to_ask
from ccs.model.errors import CcsError, NotFound
from ccs.model.notation import count
from ccs.sessions.apps import App, all_apps, find_app
from ccs.sessions.forms import PREFIX, Form
from ccs.sessions.gateway import Gateway
from ccs.sessions.preprocess import SessionRequest, may_ask
from ccs.sessions.session import Phase, standing
from ccs.sessions.sessions import Sessions
from ccs.web.confirm import confirm_texts, texts_of
from ccs.web.new_request import Choice, as_typed
from ccs.web.pages import done, html, page

_FIELDS = ("time", "cpus", "gpus", "mem", "at", "name", "partition", "account", "chdir")
_MOST_DRAFTS = 100
_ENDED_SHOWN = timedelta(days=1)


class _ServerState:
    """The state that lasts as long as the server does."""

    def __init__(self, app: Starlette) -> None:
        self.sessions = Sessions(Client(app.state.island), app.state.island)
        self.drafts: dict[str, tuple[SessionRequest, Form]] = {}
        try:  # A port that is known beforehand can be forwarded together with that of the pages.
            self.gateway = Gateway(min(app.state.endpoint.port + 1, 65535))
        except CcsError:
            self.gateway = Gateway()

    def draft(self, request: Request) -> tuple[SessionRequest, Form]:
        if (found := self.drafts.get(request.path_params["key"])) is None:
            raise NotFound("This form has been sent already, or is too old. Start the app anew.")
        return found


_server_state_of = functools.cache(_ServerState)
_state_lock = threading.Lock()


def _blocking(
    handler: Callable[[Request, _ServerState, FormData], Response],
) -> Callable[[Request], Awaitable[Response]]:
    def work(request: Request, given: FormData) -> Response:
        with _state_lock:
            server_state = _server_state_of(request.app)
        return handler(request, server_state, given)

    async def endpoint(request: Request) -> Response:
        return await run_in_threadpool(work, request, await request.form(max_files=0))

    return endpoint


def overview(request: Request, server_state: _ServerState, _: FormData) -> Response:
    sessions = server_state.sessions.list(_ENDED_SHOWN)[::-1]
    sessions.sort(key=lambda session: session.phase.is_final)
    apps = all_apps()
    working = [app for app in apps.values() if isinstance(app, App)]
    broken = [str(error) for error in apps.values() if not isinstance(error, App)]
    return page(request, "sessions.html", sessions=sessions, apps=working, broken=broken)


def new(request: Request, server_state: _ServerState, _: FormData) -> Response:
    app = find_app(request.path_params["app"])
    values = dict.fromkeys(_FIELDS, "") | app.section("request")
    places = [(name, "This island" if name == "ccs" else name) for name in launchers.names()]
    return page(
        request, "session_new.html", app=app, values=values, places=places, asks=may_ask(app)
    )


def preview(request: Request, server_state: _ServerState, given: FormData) -> Response:
    try:
        start = server_state.sessions.foresee(_spec_of(request, given))
    except Refused as refusal:
        return _refusal(refusal)
    return html("session_start.html", start=start)


def start(request: Request, server_state: _ServerState, given: FormData) -> Response:
    try:
        return _proceed(server_state, _spec_of(request, given))
    except Refused as refusal:
        return _refusal(refusal)


def form(request: Request, server_state: _ServerState, _: FormData) -> Response:
    spec, asked = server_state.draft(request)
    return page(request, "session_form.html", app=spec.app, form=asked, path=request.url.path)


def answer(request: Request, server_state: _ServerState, given: FormData) -> Response:
    spec, asked = server_state.draft(request)
    values = {
        it.name: [str(each) for each in given.getlist(PREFIX + it.name)] for it in asked.fields
    }
    response = _proceed(
        server_state, replace(spec, answers={**spec.answers, asked.name: asked.read(values)})
    )
    server_state.drafts.pop(request.path_params["key"], None)
    return response


def one(request: Request, server_state: _ServerState, _: FormData) -> Response:
    session = server_state.sessions.get(request.path_params["id"])
    try:
        log = server_state.sessions.log(session).strip()
    except CcsError as error:
        log = str(error)
    return page(request, "session.html", session=session, log=log, port=server_state.gateway.port)


def open_(request: Request, server_state: _ServerState, _: FormData) -> Response:
    session = server_state.sessions.get(request.path_params["id"])
    return done("", go=server_state.gateway.link(server_state.sessions.way_to(session)))


def extend(request: Request, server_state: _ServerState, given: FormData) -> Response:
    session = server_state.sessions.get(request.path_params["id"])
    by = str(given.get("by", ""))
    question = f"Extend session {session.id} by {by}?"
    losses = server_state.sessions.losses(session, by)
    confirm_texts(request.url.path, given, question, "Extend all the same", texts_of(losses))
    server_state.sessions.extend(session, by)
    return done(standing(server_state.sessions.get(session.id)))


def cancel(request: Request, server_state: _ServerState, given: FormData) -> Response:
    session = server_state.sessions.get(request.path_params["id"])
    if session.phase is not Phase.PENDING and not session.phase.is_final:
        losses = {"work": "It has started. What you have not saved in it will be lost."}
        confirm_texts(request.url.path, given, f"End session {session.id}?", "End it", losses)
    server_state.sessions.stop(session)
    return done(f"Session {session.id} is cancelled.")


def _spec_of(request: Request, given: FormData) -> SessionRequest:
    texts = {name: str(given.get(name, "")).strip() for name in _FIELDS}
    app = find_app(request.path_params["app"], str(given.get("launcher", "")))
    return SessionRequest(app, {name: text for name, text in texts.items() if text})


def _proceed(server_state: _ServerState, spec: SessionRequest) -> Response:
    if isinstance(step := server_state.sessions.prepare(spec), SessionRequest):
        return done("", go=f"/sessions/{server_state.sessions.start(step).id}")
    for old in [*server_state.drafts][:-_MOST_DRAFTS]:
        server_state.drafts.pop(old, None)
    server_state.drafts[key := secrets.token_hex(8)] = spec, step
    return done("", go=f"/sessions/forms/{key}")


def _refusal(refusal: Refused) -> Response:
    choices = [_choice(offer, time_to_ask(offer, {}, refusal.offers)) for offer in refusal.offers]
    return html("answer.html", 409, message=str(refusal), choices=choices)


def _choice(offer: Offer, asked: str) -> Choice:
    time = wording.length(offer.end - offer.start)
    size = count(offer.cpus, "CPU") + (f", {count(offer.gpus, 'GPU')}" if offer.gpus else "")
    changes: dict[str, object] = {"time": asked, "cpus": offer.cpus, "at": as_typed(offer.start)}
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
