"""How a term is declared, and the checks that follow from a declaration.

The declarations themselves are the fields of `Terms` and `ResourceRequest` in terms.py.
"""

from collections.abc import Callable, Mapping
from dataclasses import field, fields
from itertools import compress
from operator import attrgetter, is_not
from typing import Any, Literal, NamedTuple, ParamSpec

from ccs.model import limits
from ccs.model.errors import InvalidInput
from ccs.model.notation import format_duration

Syntax = Literal[
    "flag", "count", "width", "size", "fraction", "gpus", "gpu count",
    "duration", "durations", "time", "signal", "prefer",
    "text", "words", "hosts", "counts", "labels", "id", "ids",
]  # fmt: skip
"""How a value is written, which selects its parser. A width and `durations` may be a range.
`counts` are names with a number each, such as matlab:2."""
Section = Literal["amount", "range", "where", "when", "limit", "reservation", "command", "other"]

_P = ParamSpec("_P")
_LAST_INSTANT = 253_370_764_800  # The year 9999, which can still be printed with a duration added.
_BOUNDS: dict[Syntax | None, tuple[int, int]] = {
    **dict.fromkeys(("count", "width", "gpus", "gpu count", "counts"), (1, limits.MAX_COUNT)),
    **dict.fromkeys(("duration", "durations"), (1, limits.MAX_DURATION)),
    "size": (1, limits.MAX_MEMORY_MIB),
    "time": (0, _LAST_INSTANT - 1),
}
_DEFAULTS: dict[Syntax | None, object] = {
    **dict.fromkeys(("words", "hosts", "counts", "labels", "ids"), frozenset()),
    "flag": False,
}


class Term(NamedTuple):
    """A field of the terms. `needs`, `excludes` and `replaces` name others, parted by spaces."""

    syntax: Syntax | None = None
    section: Section | None = None
    """Where `--help` lists its option. Without a section, the term has no option of its own."""
    help: str = ""
    flags: str = ""
    """By default the field's name, as in --min-slice."""
    keyword: str = ""
    """Its name in the SDK. By default that of the first long flag."""
    metavar: str = ""
    below: str = ""
    """The keyword that it follows in `--help`, if not the one that is declared before it."""
    form: tuple[Literal["amount", "when", "more"], str, str] | None = None
    """The part of the web form that has a field for it, and that field's label and hint."""
    called: str = ""
    """How errors name it. By default by its first long flag."""
    in_record: str = ""
    """Its key in a record. By default the field's name."""
    default: Any = None
    bounds: tuple[float, float] | None = None
    """The bounds of a number or of a text's length. A number defaults to those of its syntax."""
    alter: Literal["replan", "keep slot", "never"] = "replan"
    """What `ccs alter` does: seek a new slot, change the term and keep the slot, or refuse."""
    only: Literal["job", "reservation"] | None = None
    needs: str = ""
    excludes: str = ""
    replaces: str = ""
    """Terms that its option clears when it alters a request or overrides a script's line."""


def _as_field(declare: Callable[_P, Term]) -> Callable[_P, Any]:
    def term(*arguments: _P.args, **keywords: _P.kwargs) -> Any:
        it = declare(*arguments, **keywords)
        default = _DEFAULTS.get(it.syntax) if it.default is None else it.default
        return field(default=default, metadata={"term": it})

    return term


term = _as_field(Term)
"""Declare a dataclass field, with the arguments of `Term`."""


def declarations(cls: Any) -> dict[str, Term]:
    """The terms of a dataclass by the names of their fields, with all defaults filled in."""
    declared = {}
    for each in fields(cls):
        if it := each.metadata.get("term"):
            flags = it.flags or "--" + each.name.replace("_", "-")
            long = next(flag for flag in flags.split() if flag.startswith("--"))
            declared[each.name] = it._replace(
                flags=flags,
                keyword=it.keyword or long[2:].replace("-", "_"),
                called=it.called or long,
                in_record=it.in_record or each.name,
                default=each.default,
                bounds=it.bounds or _BOUNDS.get(it.syntax),
            )
    return declared


def given_in(declared: Mapping[str, Term]) -> Callable[[object], dict[str, Any]]:
    """Make a function that finds the fields which are set. Few are, and every submit asks."""
    values_of, defaults = attrgetter(*declared), [it.default for it in declared.values()]
    return lambda terms: {
        name: getattr(terms, name)
        for name in compress(declared, map(is_not, values_of(terms), defaults))
    }


def check_bounds(given: Mapping[str, Any], declared: Mapping[str, Term]) -> None:
    for name, value in given.items():
        if value is None or not (it := declared[name]).bounds:
            continue
        least, most = it.bounds
        if it.syntax == "text":
            if len(value) > most:
                raise InvalidInput(f"{it.called} may have at most {most} characters.")
            continue
        for number in [count for _, count in value] if it.syntax == "counts" else [value]:
            if not least <= number <= most:
                wrong = "" if it.syntax in ("time", "duration", "durations") else f", not {number}"
                called = f"{it.called} (in MiB)" if it.syntax == "size" else it.called
                raise InvalidInput(f"{called} must be {allowed_values(it)}{wrong}.")


def allowed_values(it: Term) -> str:
    assert it.bounds
    least, most = it.bounds
    if it.syntax == "time":
        return "between the years 1970 and 9998"
    if it.syntax in ("duration", "durations"):
        return f"from {format_duration(int(least))} to {format_duration(int(most))}"
    return f"from {least:,} to {most:,}"


def check_combination(given: set[str], kind: str, declared: Mapping[str, Term]) -> None:
    """Refuse terms that do not go together, or not with this kind of request."""
    for name in sorted(given):
        it = declared[name]
        if it.only and it.only != kind:
            raise InvalidInput(f"{it.called} is not for a {kind}.")
        if it.excludes and (clash := given.intersection(it.excludes.split())):
            raise InvalidInput(f"{it.called} does not go with {declared[min(clash)].called}.")
        if it.needs and (missing := set(it.needs.split()) - given):
            raise InvalidInput(f"{it.called} needs {declared[min(missing)].called}.")
