"""The nodes, and for operators: drain, resume and maintenance."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ccs.client.results import Refused
from ccs.display import wording
from ccs.model.errors import InvalidInput
from ccs.web.confirm import confirm
from ccs.web.new_request import Choice, as_typed
from ccs.web.pages import client_of, done, fields, html, page, required

_MOST_ROWS = 200
_FILTERS = {
    "busy": ("busy", "full"),
    "idle": ("idle",),
    "drained": ("draining", "drained"),
    "down": ("down",),
}


async def _list(request: Request) -> Response:
    nodes = await client_of(request).nodes()
    text, state = request.query_params.get("name", "").strip(), request.query_params.get("state")
    found = [
        node
        for node in nodes
        if (not state or node.state in _FILTERS.get(state, ()))
        and any(text.lower() in it.lower() for it in (node.name, node.partition, *node.features))
    ]
    found.sort(key=lambda node: (node.up, not node.gpus_out))
    return page(
        request,
        "nodes.html",
        nodes=nodes,
        rows=found[:_MOST_ROWS],
        more=max(0, len(found) - _MOST_ROWS),
        text=text,
        chosen=state or "",
        states=tuple(_FILTERS),
    )


async def _drain(request: Request) -> Response:
    client, given = client_of(request), await fields(request)
    nodes = required(given, "nodes", "Name the nodes, such as n[1-4].")
    reason = required(given, "reason", "Give a reason. Users will see it.")
    if "now" in given:
        losses = await client.drain_losses(nodes, reason)
        await confirm(request, f"Drain {nodes} now?", "Drain now", losses)
    await client.drain(nodes, reason, now="now" in given)
    return done(f"Drained {nodes}.")


async def _resume(request: Request) -> Response:
    nodes = required(await fields(request), "nodes", "Name the nodes, such as n[1-4].")
    await client_of(request).resume(nodes)
    return done(f"Resumed {nodes}.")


async def _maintain(request: Request) -> Response:
    client, given = client_of(request), await fields(request)
    time = required(given, "time", "Say for how long, such as 2h.")
    on, at, force = given.get("on", ()), given.get("at"), "force" in given
    if force:
        if at is None:
            raise InvalidInput("Only a window with a start can be forced.")
        question = f"Force a window on {on or 'all nodes'}, from {at}, for {time}?"
        losses = await client.losses(time, on=on, at=at)
        await confirm(request, question, "Book it all the same", losses)
    try:
        windows = await client.maintain(time, on=on, at=at, force=force)
    except Refused as refusal:
        choices = [
            Choice(
                f"From {wording.when(it.start)}", "breaks no promise", {"at": as_typed(it.start)}
            )
            for it in refusal.offers[:1]
        ]
        return html("answer.html", 409, message=str(refusal), choices=choices)
    return done(" ".join(map(wording.standing, windows)))


ROUTES = [
    Route("/nodes", _list),
    Route("/nodes/drain", _drain, methods=["POST"]),
    Route("/nodes/resume", _resume, methods=["POST"]),
    Route("/nodes/maintain", _maintain, methods=["POST"]),
]
