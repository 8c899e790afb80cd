"""The options that describe a request, as a command line and a script's #CCS lines spell them.

The terms are declared in ccs/model/terms.py. Only the options that are not terms are listed here.
Each option has the name of the SDK's keyword that it fills.
"""

import re
import shlex
from collections.abc import Callable, Mapping
from typing import Any

import click

from ccs.config.text import with_plain_spaces
from ccs.model.errors import InvalidInput
from ccs.model.notation import quoted
from ccs.model.term_declaration import Section, Syntax, Term
from ccs.model.terms import TERMS, Prefer
from ccs.parsing import notation, option_types
from ccs.parsing.container import parse_mount
from ccs.parsing.option_types import COUNT, Parsed, checked, pair
from ccs.parsing.times import parse_zone

_QUOTED_OR_COMMENT = re.compile(r"""(\\.|'[^']*'|"(?:\\.|[^"\\])*"?)|(?<!\S)#.*""")


def _text(name: str, check: Callable[[str], object] = str) -> Parsed:
    return Parsed(name, checked(check))


def _gpus(parse: Callable[[str], object]) -> Parsed:
    return _text("[model:]n", lambda text: parse(notation.split_gpus(text)[1]))


def _option(flags: str, type: Any, help: str, *, many: bool = False, **more: Any) -> click.Option:
    if type is None:  # Not is_flag=False for the others: to click, that makes the value optional.
        more["is_flag"] = True
    return click.Option(flags.split(), type=type, multiple=many, help=help, **more)


def _term_option(it: Term, *, hidden: bool = False) -> click.Option:
    assert it.syntax
    if it.syntax == "counts":
        type = _text("name:n", lambda text: notation.parse_counts(text, it.keyword))
    else:
        type = _text(it.metavar) if it.metavar else _TYPES[it.syntax]
    many = isinstance(it.default, frozenset)
    return _option(f"{it.flags} {it.keyword}", type, it.help, many=many, hidden=hidden)


_TYPES: dict[Syntax, Any] = {
    "flag": None,
    "count": COUNT,
    "width": _text("n", notation.parse_width),
    "size": option_types.SIZE,
    "fraction": Parsed("e", notation.parse_fraction),
    "gpus": _gpus(notation.parse_gpus),
    "gpu count": _gpus(notation.parse_count),
    "duration": option_types.DURATION,
    "durations": Parsed("duration", notation.parse_durations),
    "time": option_types.TIME,
    "signal": _text("sig[@d]", notation.parse_warning),
    "prefer": click.Choice([each.value for each in Prefer]),
    "text": _text("name"),
    "words": _text("a,b"),
    "hosts": option_types.HOSTS,
    "labels": pair("name=value"),
    "id": option_types.ID,
    "ids": option_types.IDS,
}
_TITLES: dict[Section, str] = {
    "amount": "Resources",
    "range": "Ranges (one of --nodes, --tasks, --cpus, --gpus: 2-8, 2-max, max, 2-8:2, 2-64:pow2)",
    "where": "Where",
    "when": "When",
    "limit": "At the time limit",
    "reservation": "The reservation",
    "command": "The command",
    "other": "Other options",
}
_SIGNAL = _text("signal", notation.parse_signal)
_IMAGE, _MOUNT = _text("image"), _text("src[:dst[:ro]]", parse_mount)
_NOT_TERMS: dict[Section, list[click.Option]] = {
    "when": [_option("--hold", None, "Keep it out of the plan until `ccs release`.")],
    "reservation": [
        _option("--every", _text("period", notation.parse_period), "A series: day, week, 3d."),
        _option("--count", COUNT, "How many the series has."),
        _option("--zone", _text("name", parse_zone), "Of its times: Europe/Berlin.", is_eager=True),
    ],
    "command": [
        _option("--array", _text("range", notation.parse_array), "A job per index: 1-100%10."),
        _option("-o --output", click.Path(), "File for the output; %j is the id, %a the index."),
        _option("--chdir", click.Path(), "Directory to run in. Default: this one."),
        _option("--env", pair("name=value"), "Set a variable.", many=True),
        _option("--image", _IMAGE, "Run in a container: ubuntu:24.04, x.sif, x.tar, a directory."),
        _option("--mount", _MOUNT, "Add a path to the container.", many=True),
        _option("--resize-signal", _SIGNAL, "Sent to what catches it when its nodes change."),
        _option("--clean-env", None, "Do not pass on this shell's environment."),
    ],
    "other": [
        _option("--key", _text("text"), "A second submit with this key makes no new request."),
    ],
}


def _in_help_order(below: str = "") -> dict[str, Term]:
    ordered: dict[str, Term] = {}
    for it in TERMS.values():
        if it.section and it.below == below:
            ordered |= {it.keyword: it} | _in_help_order(it.keyword)
    return ordered


DECLARED = _in_help_order()
"""The terms that have an option, by their keywords."""
SECTIONS = {
    title: [_term_option(it) for it in DECLARED.values() if it.section == section]
    + _NOT_TERMS.get(section, [])
    for section, title in _TITLES.items()
}
OPTIONS = {str(option.name): option for section in SECTIONS.values() for option in section}


def _terms(test: Callable[[Term], object]) -> set[str]:
    return {keyword for keyword, it in DECLARED.items() if test(it)}


def _is_detached(it: Term) -> bool:
    """Whether `ccs run` could never take the term."""
    needed = (TERMS[name] for name in it.needs.split())
    return "interactive" in it.excludes.split() or any(map(_is_detached, needed))


def _all_but(*names: str | None) -> list[click.Option]:
    return [option for name, option in OPTIONS.items() if name not in names]


_COMMAND = [option.name for option in _NOT_TERMS["command"]]
_SERIES = [option.name for option in _NOT_TERMS["reservation"]]
_OF_RESERVATIONS = [*_terms(lambda it: it.only == "reservation"), *_SERIES]
# The API accepts `requeue` for a reservation too, where it has no effect.
_OF_JOBS = [*_terms(lambda it: it.only == "job"), "requeue", *_COMMAND]
_UNALTERABLE = _terms(lambda it: it.alter == "never")
_ID_LISTS = _terms(lambda it: it.syntax == "ids")
_MAPPINGS = {"env", *_terms(lambda it: it.syntax == "labels")}

JOB = _all_but(*_OF_RESERVATIONS)
ATTACHED = _all_but(*_OF_RESERVATIONS, *_terms(_is_detached), "array")
RESERVATION = _all_but(*_OF_JOBS)
OFFER = _all_but(*_OF_JOBS, *_SERIES, "hold", "key")
ALTERATION = _all_but(*_COMMAND, *_SERIES, *_UNALTERABLE, "hold", "key")
# The help leaves these out, but they reach the island, whose refusal says what to do instead.
ALTERATION += [_term_option(DECLARED[keyword], hidden=True) for keyword in _UNALTERABLE]


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turn click's values into keywords for the SDK, without the options that were left out."""
    options = {
        name: value
        for name, value in values.items()
        if value is not None and value is not False and value != ()
    }
    for name in options.keys() & _ID_LISTS:
        options[name] = tuple(id for ids in options[name] for id in ids)
    for name in options.keys() & _MAPPINGS:
        options[name] = dict(options[name])
    return options


def with_line(values: Mapping[str, Any], line: str) -> dict[str, Any]:
    """Add the options of a #CCS line to the values of the lines above it."""
    parser = click.Command("", params=[*JOB], add_help_option=False)
    try:
        # shlex's own comments would also cut a word such as run#2.
        words = shlex.split(_QUOTED_OR_COMMENT.sub(r"\1", with_plain_spaces(line)))
        context = parser.make_context("", words, allow_extra_args=True)
    except click.UsageError as error:
        raise InvalidInput(error.format_message()) from None
    except ValueError as error:
        raise InvalidInput(str(error)) from None
    if context.args:
        raise InvalidInput(f"{quoted(context.args[0])} is a stray argument: it is no option.")
    values = dict(values)
    for name, value in context.params.items():
        if name in OPTIONS and OPTIONS[name].multiple:
            values[name] = values.get(name, ()) + value
        elif value is not None and value is not False:
            values[name] = value
    return values
