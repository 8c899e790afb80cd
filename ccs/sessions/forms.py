"""A site's form: HTML that is safe inside our page, and fields that a terminal can ask for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from html.parser import HTMLParser
from typing import TypeAlias

from ccs.model.errors import InvalidInput
from ccs.model.notation import listing

Answers: TypeAlias = dict[str, str | list[str]]

PREFIX = "answer."
"""This prefixes each name and id in the HTML, so that none collides with the page's own."""

_MAX_CHARACTERS = 256 * 1024
_VOID = {"br", "hr", "input"}
_TAGS = _VOID | {
    *("p", "div", "span", "h2", "h3", "h4", "b", "i", "em", "strong", "small", "code", "pre"),
    *("a", "ul", "ol", "li", "table", "thead", "tbody", "tr", "th", "td", "details", "summary"),
    *("fieldset", "legend", "label", "select", "optgroup", "option", "textarea", "datalist"),
}
_WITHOUT_CONTENT = {"script", "style", "title", "template", "button"}
_NAMING = {"name", "id", "for", "list"}
_ATTRIBUTES = _NAMING | {
    *("type", "value", "checked", "selected", "multiple", "required", "disabled", "readonly"),
    *("min", "max", "step", "minlength", "maxlength", "pattern", "placeholder", "label"),
    *("rows", "cols", "size", "title", "open", "href", "colspan", "aria-label"),
}
_NOT_FIELDS = {"submit", "reset", "button", "image", "file"}


@dataclass(slots=True)
class Field:
    name: str
    label: str = ""
    defaults: list[str] = field(default_factory=list)
    choices: list[str] | None = None
    """None if the field takes any text."""
    many: bool = False
    required: bool = False
    hidden: bool = False

    def read(self, values: Sequence[str]) -> str | list[str]:
        values = [value for value in values if value]
        if self.required and not values:
            raise InvalidInput(f"{self.name} needs an answer.")
        for value in values:
            if self.choices is not None and value not in self.choices:
                choices = listing(filter(None, self.choices), 20)
                raise InvalidInput(
                    f"{self.name} cannot be {value[:80]!r}. The choices are {choices}."
                )
        return values if self.many else "".join(values[-1:])


@dataclass(frozen=True, slots=True)
class Form:
    name: str
    html: str
    """Sanitised HTML: nothing in it runs, loads, submits or closes the surrounding elements."""
    fields: Sequence[Field]

    def read(self, values: Mapping[str, Sequence[str]]) -> Answers:
        return {each.name: each.read(values.get(each.name, ())) for each in self.fields}


def parse_form(name: str, html: str) -> Form:
    if len(html) > _MAX_CHARACTERS:
        raise InvalidInput(f"The form {name} is over 256 KiB.")
    parser = _Parser()
    try:
        parser.feed(html.replace("\r\n", "\n").replace("\r", "\n"))
        parser.close()
    except AssertionError as error:  # This is how html.parser refuses a `<![`.
        raise InvalidInput(f"The form {name} is not HTML: {error}.") from None
    return Form(name, "".join(parser.written), list(parser.fields.values()))


@dataclass(slots=True)
class _Element:
    tag: str
    attributes: dict[str, str]
    text: str = ""
    field: Field | None = None


class _Parser(HTMLParser):
    """Rebuilds the document from only the elements and attributes that are known to be harmless."""

    def __init__(self) -> None:
        super().__init__()
        self.written: list[str] = []
        self.fields: dict[str, Field] = {}
        self._open: list[_Element] = []
        self._skipped = ""
        self._labels: dict[str, str] = {}
        self._by_id: dict[str, Field] = {}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        kept = {key: value or "" for key, value in reversed(attrs) if key in _ATTRIBUTES}
        if not kept.get("href", "").startswith(("https://", "http://", "mailto:")):
            kept.pop("href", None)
        if tag in _WITHOUT_CONTENT:
            self._skipped = self._skipped or tag
        if self._skipped or tag not in _TAGS or kept.get("type", "").lower() in _NOT_FIELDS:
            return
        if tag in ("option", "p", "li") and self._open and self._open[-1].tag == tag:
            self._close_one()
        if len(self._open) >= 100:
            raise InvalidInput("A form may be nested 100 deep at most.")
        element = _Element(tag, dict(reversed(kept.items())))
        if tag in ("input", "select", "textarea") and kept.get("name") and "disabled" not in kept:
            element.field = self._field(element)
        shown = (
            f' {key}="{PREFIX if key in _NAMING and value else ""}{escape(value)}"'
            for key, value in element.attributes.items()
        )
        self.written.append(f"<{tag}{''.join(shown)}>")
        if tag not in _VOID:
            self._open.append(element)

    def handle_endtag(self, tag: str) -> None:
        if self._skipped:
            self._skipped = "" if tag == self._skipped else self._skipped
        elif self._inside(tag):
            while self._close_one() != tag:
                pass

    def handle_data(self, data: str) -> None:
        if not self._skipped:
            self.written.append(escape(data))
            if element := self._inside("option", "select", "textarea", "label", "legend"):
                element.text += data

    def close(self) -> None:
        super().close()
        while self._open:
            self._close_one()
        for id in self._labels.keys() & self._by_id.keys():
            self._by_id[id].label = self._labels[id]

    def _inside(self, *tags: str) -> _Element | None:
        return next((each for each in reversed(self._open) if each.tag in tags), None)

    def _field(self, element: _Element) -> Field:
        given = element.attributes
        kind = given.get("type", "").lower() if element.tag == "input" else element.tag
        is_repeated = given["name"] in self.fields
        found = self.fields.setdefault(given["name"], Field(given["name"], hidden=kind == "hidden"))
        found.required |= "required" in given
        found.many |= "multiple" in given if kind == "select" else is_repeated and kind != "radio"
        if kind in ("checkbox", "radio"):
            found.choices = [*(found.choices or ()), given.get("value", "on")]
            found.defaults += found.choices[-1:] if "checked" in given else []
        elif kind == "select":
            found.choices = found.choices or []
        elif kind != "textarea":
            found.defaults.append(given.get("value", ""))
        if kind == "radio" or is_repeated:  # The input's own label names only one choice.
            group = self._inside("fieldset")
            found.label = group.text if group else ""
        elif label := self._inside("label"):
            label.field = found
        elif "id" in given:
            self._by_id[given["id"]] = found
        return found

    def _close_one(self) -> str:
        element = self._open.pop()
        self.written.append(f"</{element.tag}>")
        words, given = " ".join(element.text.split()), element.attributes
        if element.tag == "textarea" and element.field:
            element.field.defaults.append(element.text.removeprefix("\n"))
        elif element.tag == "label" and element.field:
            element.field.label = words
        elif element.tag == "label":
            self._labels[given.get("for", "")] = words
        elif element.tag == "legend" and (group := self._inside("fieldset")):
            group.text = words
        elif element.tag == "option" and (select := self._inside("select")) and select.field:
            _add_option(select.field, given.get("value", words), given)
        return element.tag


def _add_option(select: Field, value: str, attributes: Mapping[str, str]) -> None:
    if "disabled" in attributes or select.choices is None:
        return
    select.choices.append(value)
    if select.many:
        select.defaults += [value] if "selected" in attributes else []
    elif "selected" in attributes or not select.defaults:
        select.defaults = [value]
