"""Lists of requests, one request's story and output, and changes to it."""

import codecs
from collections.abc import AsyncIterator
from contextlib import suppress

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

from ccs.client.aio import AsyncClient
from ccs.client.results import Refused
from ccs.display import wording
from ccs.display.request_details import facts
from ccs.model.errors import CcsError
from ccs.model.states import State
from ccs.web.confirm import confirm, confirm_texts, texts_of
from ccs.web.new_request import Choice
from ccs.web.pages import client_of, done, fields, html, identity_of, number, page, required
from ccs.web.use_charts import charts_of

PAGE_SIZE = 100

_STATES = {
    "active": [state for state in State if not state.is_final],
    "running": [State.RUNNING],
    "waiting": [State.PLANNED, State.TENTATIVE, State.BLOCKED, State.HELD],
    "ended": [state for state in State if state.is_final],
    "failed": [State.FAILED, State.TIMEOUT],
    "all": list(State),
}
_UNKNOWN_LOSSES = (
    "It ends, and so do the jobs that run in it or need it to complete. They cannot be named now."
)
"""Shown when the disk is full: a cancel still works then, but its losses cannot be listed."""
_OUTPUT_BYTES = 1024 * 1024


async def _list(request: Request) -> Response:
    query = {name: text.strip() for name, text in request.query_params.items() if text.strip()}
    shown = query["show"] if query.get("show") in _STATES else "active"
    records = await client_of(request).list(
        *([query["array"]] if "array" in query else []),
        states=_STATES[shown],
        user=identity_of(request).user if "mine" in query else query.get("user"),
        name=query.get("name"),
        before=number(query["before"], "before") if "before" in query else None,
        newest=PAGE_SIZE + 1,
    )
    older = len(records) > PAGE_SIZE and query | {"before": str(records[PAGE_SIZE - 1].id)}
    return page(
        request,
        "requests.html",
        records=records[:PAGE_SIZE],
        query=query,
        shown=shown,
        groups=_STATES,
        older=older,
    )


async def _story(request: Request) -> Response:
    client, me = client_of(request), identity_of(request)
    story = await client.story(request.path_params["id"])
    record = story.record
    waits = record.state is not State.RUNNING and not record.state.is_final
    why = None
    with suppress(CcsError):  # While the store's disk is full, the page must still offer Cancel.
        why = await client.why(record.ref) if waits else None
    return page(
        request,
        "request.html",
        story=story,
        record=record,
        facts=facts(story) | {"elements": None},
        why=why,
        charts=await charts_of(client, record),
        is_own=record.user == me.user,
        may_change=record.user == me.user or "operate" in me.scopes,
    )


async def _start(request: Request) -> Response:
    """Tell a request's start in words, for the details of its bar in the plan."""
    record = await client_of(request).get(request.path_params["id"])
    text = f"Starts {wording.start(record)}" if record.probable_start else wording.standing(record)
    return Response(text, media_type="text/plain")


async def _output(request: Request) -> Response:
    """Return the next piece of output, ending on a whole character, and the offset after it."""
    offset = max(0, number(request.query_params.get("offset", "0"), "offset"))
    client, data = client_of(request), b""
    record = await client.get(request.path_params["id"])
    if record.attempt:
        offset = await _near_the_end(client, record.ref, offset)
        async for piece in client.output(record.ref, offset=offset):
            if len(data := data + piece) >= _OUTPUT_BYTES:
                break
    is_all = len(data) < _OUTPUT_BYTES
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    text = decoder.decode(data, final=is_all and record.state.is_final)
    headers = {
        "X-CCS-Offset": str(offset + len(data) - len(decoder.getstate()[0])),
        "X-CCS-Attempt": str(record.attempt),
        "X-CCS-More": "now" if not is_all else "never" if record.state.is_final else "later",
    }
    return Response(text, headers=headers, media_type="text/plain")


async def _near_the_end(client: AsyncClient, job: str, offset: int) -> int:
    """Move `offset` near the end if more follows than a page shows. The API gives no size."""

    async def reaches(place: int) -> bool:
        async for _ in client.output(job, offset=place):
            return True
        return False

    low, step = offset, _OUTPUT_BYTES
    while await reaches(low + step):
        low, step = low + step, 2 * step
    while low > offset and step > _OUTPUT_BYTES // 4:
        step //= 2
        low += step if await reaches(low + step) else 0
    return max(offset, low - _OUTPUT_BYTES // 2)


async def _whole_output(request: Request) -> Response:
    client = client_of(request)
    record = await client.get(request.path_params["id"])
    rest = client.output(record.ref)
    first = await anext(rest, b"")  # An error must come before the answer begins.

    async def pieces() -> AsyncIterator[bytes]:
        yield first
        async for piece in rest:
            yield piece

    headers = {"Content-Disposition": f'attachment; filename="ccs-{record.ref}.out"'}
    return StreamingResponse(pieces(), headers=headers, media_type="application/octet-stream")


async def _extend(request: Request) -> Response:
    client, id = client_of(request), request.path_params["id"]
    by = required(await fields(request), "by", "Say by how much, such as 30m.")
    try:
        losses = await client.extend_losses(id, by)
        await confirm(request, f"Extend it by {by}?", "Extend all the same", losses)
        record = await client.extend(id, by)
    except Refused as refusal:
        end = (await client.get(id)).end
        choices = [
            Choice(f"By {more}", f"until {wording.clock(offer.end)}", {"by": more})
            for offer in refusal.offers
            if end and offer.end > end and (more := wording.length(offer.end - end))
        ]
        return html("answer.html", 409, message=str(refusal), choices=choices)
    return done(f"{wording.title(record)} now has {wording.length(record.time_limit)}.")


async def _expedite(request: Request) -> Response:
    client, id = client_of(request), request.path_params["id"]
    losses = await client.expedite_losses(id)
    await confirm(request, f"Start job {id} now?", "Make it urgent", losses)
    return done(wording.standing(await client.expedite(id, losses)))


async def _change(request: Request) -> Response:
    client, verb = client_of(request), request.path_params["verb"]
    if verb not in ("cancel", "confirm", "hold", "release", "retry"):
        raise HTTPException(404)
    id = request.path_params["id"]
    if verb in ("cancel", "hold"):
        question = f"{verb.title()} {wording.noun(await client.get(id))} {id}?"
        try:
            losses = texts_of(await client.withdraw_losses(id, hold=verb == "hold"))
        except CcsError as error:
            if verb == "hold":
                raise
            losses = {"unknown": f"{_UNKNOWN_LOSSES} {error}"}
        given = await fields(request)
        confirm_texts(request.url.path, given, question, f"{verb.title()} it", losses)
    record = await getattr(client, verb)(id)
    if verb == "cancel" and record.state is State.RUNNING:
        return done(f"{wording.title(record)} is being stopped.")
    return done(wording.standing(record), f"/requests/{record.id}" if verb == "retry" else None)


ROUTES = [
    Route("/requests", _list),
    Route("/requests/{id}", _story),
    Route("/requests/{id}/start", _start),
    Route("/requests/{id}/output", _output),
    Route("/requests/{id}/output.txt", _whole_output),
    Route("/requests/{id}/extend", _extend, methods=["POST"]),
    Route("/requests/{id}/urgent", _expedite, methods=["POST"]),
    Route("/requests/{id}/{verb}", _change, methods=["POST"]),
]
