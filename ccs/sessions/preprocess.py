"""Prepares a session's request with forms, `transform`, `node-filter` and `node-select`."""

import getpass
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from ccs.config.text import decoded
from ccs.launchers import LauncherError
from ccs.model.errors import InvalidInput, Refused
from ccs.model.hosts import fold_hosts
from ccs.model.notation import listing
from ccs.parsing.keywords import hosts
from ccs.sessions.apps import App
from ccs.sessions.forms import Form, parse_form

Nodes: TypeAlias = Sequence[Mapping[str, Any]]

REWRITERS = ("preprocess", "transform", "node-filter", "node-select")
REQUEST_KEYS = (
    *("time", "cpus", "mem", "gpus", "gpu_mem", "at", "inside", "partition", "feature", "on"),
    *("exclude", "licence", "resource", "name", "account", "chdir", "notify"),
)
_MAX_FORM_BYTES = 256 * 1024


@dataclass(frozen=True, slots=True)
class SessionRequest:
    app: App
    request: Mapping[str, Any] = field(default_factory=dict)
    """Options of the SDK, as text or numbers."""
    answers: Mapping[str, Any] = field(default_factory=dict)
    """The answers, keyed by the name of the form."""

    def document(self) -> dict[str, Any]:
        """Return the JSON document that each script is given."""
        return {
            "app": self.app.name,
            "launcher": self.app.launcher or "ccs",
            "user": getpass.getuser(),
            "request": dict(self.request),
            "answers": dict(self.answers),
        }


def preprocess(spec: SessionRequest, nodes: Callable[[], Nodes]) -> Form | SessionRequest:
    """Return the next form to fill in, or else the request to start."""
    spec = with_defaults(spec)
    if spec.app.scripts.file("preprocess"):
        answer = spec.app.scripts.run("preprocess", spec.document() | {"nodes": nodes()})
        match answer.get("form"):
            case None:
                return _changed(spec, "preprocess", answer)
            case {"name": str(name), "html": str(html)} if name not in spec.answers:
                return parse_form(name, html)
        raise _broken(spec, "preprocess", 'a "form" with "html" and a "name" not yet answered')
    for name, is_script in _forms(spec.app):
        if name not in spec.answers:
            return parse_form(name, _html(spec, name, is_script))
    if spec.app.scripts.file("transform"):
        spec = _changed(spec, "transform", spec.app.scripts.run("transform", spec.document()))
    return _narrowed(spec, nodes)


def may_ask(app: App) -> bool:
    """Whether a form may come before the start."""
    presets = app.section("answers")
    return bool(app.scripts.file("preprocess")) or any(
        name not in presets for name, _ in _forms(app)
    )


def with_defaults(spec: SessionRequest) -> SessionRequest:
    presets = {}
    for form, text in spec.app.section("answers").items():
        presets[form] = json_object(text, f"In {spec.app.name}'s [answers], {form}")
    request = spec.app.section("request") | dict(spec.request)
    if problem := _problem(request):
        raise InvalidInput(f"The request for {spec.app.name} {problem}.")
    return SessionRequest(spec.app, request, presets | dict(spec.answers))


def json_object(text: str, source: str) -> dict[str, Any]:
    try:
        if isinstance(found := json.loads(text), dict):
            return found
    except (ValueError, RecursionError):
        pass
    raise InvalidInput(f"{source} is not a JSON object, such as {{}}.")


def _forms(app: App) -> Iterator[tuple[str, bool]]:
    """Yield each form's file name, and whether that file is a script."""
    listed = app.scripts.metadata[""].get("forms")
    if listed is None:
        name = next(filter(app.scripts.file, ("form_script", "form.html")), None)
        yield from [(name, name == "form_script")] if name else []
        return
    for entry in filter(None, [listed] if isinstance(listed, str) else listed):
        source = f"In {app.name}'s forms[], {entry}"
        form = json_object(entry, source) if entry.startswith("{") else {"file": entry}
        name, kind = form.get("file"), form.get("type", "html")
        if not isinstance(name, str) or "/" in name or not app.scripts.file(name):
            raise InvalidInput(f"{source} names no file in the app's directory.")
        if kind not in ("html", "script"):
            raise InvalidInput(f'{source} needs the type "html" or "script".')
        yield name, kind == "script"


def _html(spec: SessionRequest, name: str, is_script: bool) -> str:
    if is_script:
        return spec.app.scripts.output_of(name, spec.document())
    path = spec.app.scripts.file(name)
    assert path
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_FORM_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > _MAX_FORM_BYTES:
        raise InvalidInput(f"{path} is over 256 KiB.")
    try:
        return decoded(data)
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None


def _changed(spec: SessionRequest, script: str, answer: Mapping[str, Any]) -> SessionRequest:
    """Apply a script's answer, which names only changed options, and null for removed ones."""
    changes, answers = answer.get("request", {}), answer.get("answers", spec.answers)
    if not isinstance(changes, dict) or not isinstance(answers, dict):
        raise _broken(spec, script, 'objects as "request" and "answers"')
    request = {key: it for key, it in {**spec.request, **changes}.items() if it not in (None, "")}
    if problem := _problem(request):
        raise LauncherError(f"The request from the {script} script of {spec.app.name} {problem}.")
    return SessionRequest(spec.app, request, answers)


def _problem(request: Mapping[str, Any]) -> str | None:
    for key, value in request.items():
        if key not in REQUEST_KEYS:
            return f"has the key {key[:80]!r}. There is {listing(REQUEST_KEYS, 20)}"
        if isinstance(value, bool) or not isinstance(value, str | int):
            return f"needs text or a whole number for {key}"
        if isinstance(value, int) and not 0 <= value < 2**40:
            return f"has a number out of range for {key}"
    return None


def _narrowed(spec: SessionRequest, list_nodes: Callable[[], Nodes]) -> SessionRequest:
    """Let the scripts exclude nodes. The plan decides when the job starts on the rest."""
    scripts = spec.app.scripts
    if not (scripts.file("node-filter") or scripts.file("node-select")):
        return spec
    everywhere = list_nodes()
    on, barred = (hosts(str(spec.request.get(key, "")).split()) for key in ("on", "exclude"))
    partition = spec.request.get("partition")
    left = [
        node
        for node in everywhere
        if node["name"] not in barred
        and (not on or node["name"] in on)
        and (not partition or partition in node.get("partitions", [partition]))
    ]
    if left and scripts.file("node-filter"):
        kept = scripts.run("node-filter", spec.document() | {"nodes": left}).get("nodes")
        if not isinstance(kept, list):
            raise _broken(spec, "node-filter", 'a list as "nodes"')
        names = {str(node.get("name") if isinstance(node, dict) else node) for node in kept}
        left = [node for node in left if node["name"] in names]
    if not left:
        raise Refused(f"No node that suits {spec.app.name} is left for this request.")
    if scripts.file("node-select"):
        chosen = scripts.run("node-select", spec.document() | {"nodes": left}).get("node")
        if chosen is not None:
            if chosen not in (node["name"] for node in left):
                raise _broken(spec, "node-select", 'as "node" one of the names that it was given')
            return replace(spec, request={**spec.request, "on": chosen})
    barred |= {node["name"] for node in everywhere} - {node["name"] for node in left}
    narrowing = {"exclude": fold_hosts(barred)} if barred else {}
    return replace(spec, request={**spec.request, **narrowing})


def _broken(spec: SessionRequest, script: str, wanted: str) -> LauncherError:
    return LauncherError(f"The {script} script of {spec.app.name} must print {wanted}.")
