"""What every handler uses: the client, templates, the fields of a form, and its answers.

`static/app.js` sends each `<form method="post">` by itself, with the authentication key. The
handler returns `done`, or returns `html` for the form's `.answer`, or raises a `CcsError`, whose
message appears there. The form keeps what was typed in any case. A handler whose change costs
something first calls `confirm.confirm`. A filter drops double submits.
"""

import re
from datetime import datetime
from typing import Any, cast

import jinja2
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, Response

from ccs.client.access import Identity
from ccs.client.aio import AsyncClient
from ccs.display import use, wording
from ccs.display.conditions import sharing_tag
from ccs.model.errors import InvalidInput
from ccs.model.hosts import fold_hosts
from ccs.model.notation import count, format_size, gpus_in_words


def _as_text(value: object) -> object:
    """None shows as nothing, and the bytes of a file name that are not UTF-8 as `?`."""
    if value is None:
        return ""
    if hasattr(value, "__html__"):
        return value
    return str(value).encode(errors="replace").decode()


_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("ccs.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_as_text,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.globals |= {"wording": wording, "count": count, "sharing_tag": sharing_tag}
_TEMPLATES.globals |= {"use": use, "gpus_in_words": gpus_in_words}
_TEMPLATES.filters |= {
    "clock": wording.clock,
    "when": wording.when,
    "duration": wording.length,
    "local": wording.with_local_times,
    "hosts": fold_hosts,
    "size": format_size,
    "number": "{:,.0f}".format,
    "sentence": lambda text: f"{text[:1].upper()}{text[1:]}.",
    "titled": lambda names: [(name, name.capitalize()) for name in names],
}


def client_of(request: Request) -> AsyncClient:
    return cast(AsyncClient, request.app.state.client)


def identity_of(request: Request) -> Identity:
    return cast(Identity, request.app.state.identity)


def html(template: str, /, status: int = 200, **values: Any) -> Response:
    return HTMLResponse(_TEMPLATES.get_template(template).render(values), status)


def page(request: Request, template: str, /, status: int = 200, **values: Any) -> Response:
    """Render a template that extends base.html."""
    section = request.url.path.split("/")[1]
    zone = datetime.now().astimezone().tzname()
    return html(
        template, status, me=identity_of(request), section=section, zone_name=zone, **values
    )


def done(say: str, go: str | None = None) -> Response:
    """Answer a successful form. The browser shows `say`, and goes to `go` or refreshes."""
    return JSONResponse({"say": _as_text(say), "go": go})


async def fields(request: Request) -> dict[str, str]:
    """Return the text fields of a form that are not blank."""
    form = await request.form(max_files=1, max_fields=200)
    return {name: it.strip() for name, it in form.items() if isinstance(it, str) and it.strip()}


def required(given: dict[str, str], name: str, complaint: str) -> str:
    if name not in given:
        raise InvalidInput(complaint)
    return given[name]


def number(text: str, what: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,15}", text):
        raise InvalidInput(f"{what} must be a whole number, not {text[:40]!r}.")
    return int(text)
