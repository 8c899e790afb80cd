"""The options that describe a request. Each has the name of the SDK's keyword that it fills."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import click

from ccs.cli.options import COUNT, DURATION, HOSTS, ID, IDS, SIZE, TIME, Parsed, checked, pair
from ccs.client import notation
from ccs.client.options import JobOptions, overlay
from ccs.client.times import parse_zone
from ccs.model.terms import OCCASIONS, Prefer


def _option(flags: str, type: Any, help: str, *, many: bool = False, **more: Any) -> click.Option:
    if type is None:  # Not is_flag=False for the others: to click, that makes the value optional.
        more["is_flag"] = True
    return click.Option(flags.split(), type=type, multiple=many, help=help, **more)


def _text(name: str, check: Callable[[str], object] = str) -> Parsed:
    return Parsed(name, checked(check))


def _gpus(parse: Callable[[str], object]) -> Parsed:
    return _text("[model:]n", lambda text: parse(notation.split_gpus(text)[1]))


_WIDTH = _text("n", notation.parse_width)
_DURATIONS = Parsed("duration", notation.parse_durations)
_LICENCE = _text("name:n", notation.parse_licences)
_WARNING = _text("sig[@d]", notation.parse_warning)
_PREFER = click.Choice([each.value for each in Prefer])

_SECTIONS = {
    "Resources": [
        _option("-t --time", _DURATIONS, "Time limit: 90m, 1h30m, 1:30:00; or a range: 1h..8h."),
        _option("-N --nodes", _WIDTH, "Whole nodes; with other resources, nodes to spread over."),
        _option("--exclusive", None, "Share no node with other requests."),
        _option("-n --tasks", _WIDTH, "Room for N tasks, on any nodes. The command runs once."),
        _option("--tasks-per-node", COUNT, "So many tasks on each node."),
        _option("-c --cpus", _WIDTH, "CPUs for each task."),
        _option("--mem", SIZE, "Memory on each node: 512M, 8G. Default: the CPUs' share."),
        _option("--mem-per-cpu", SIZE, "Memory for each CPU, in place of --mem."),
        _option("--gpus", _gpus(notation.parse_width), "GPUs in all: 2, a100:2."),
        _option("--gpus-per-node", _gpus(notation.parse_count), "GPUs on each node."),
        _option("--gpu-mem", SIZE, "The least memory of each GPU."),
        _option("--licence --license", _LICENCE, "Hold so many of a licence.", many=True),
    ],
    "Ranges (one of --nodes, --tasks, --cpus, --gpus: 2-8, 2-max, max, 2-8:2, 2-64:pow2)": [
        _option("--work", DURATION, "The run time on 1 of them, in place of --time."),
        _option("--efficiency", Parsed("e", notation.parse_fraction), "Of each doubling: 0.9."),
        _option("--prefer", _PREFER, "Default: finish with --work, and otherwise soonest."),
    ],
    "Where": [
        _option("-p --partition", _text("name"), "Default: the first that can run it."),
        _option(
            "--feature", _text("name"), "Only nodes with this feature; 'a|b' is either.", many=True
        ),
        _option("--on", HOSTS, "On these nodes: n1,n2 or 'n[1-4]'.", many=True),
        _option("--exclude", HOSTS, "Not on these nodes.", many=True),
        _option("--deploy", _text("name"), "Have its nodes put into this state first."),
        _option("--in inside", ID, "Inside that reservation, or the next one of that series."),
    ],
    "When": [
        _option("--at", TIME, "Start exactly then: 14:00, 'tomorrow 9am', +20m."),
        _option("--guarantee", None, "Make the first planned start a promise."),
        _option("--not-before", TIME, "Start no earlier."),
        _option("--after", IDS, "Once these have completed.", many=True),
        _option("--after-any", IDS, "Once these have ended, in any way.", many=True),
        _option("--tentative", DURATION, "Lapse unless `ccs confirm` comes within this time."),
        _option("--hold", None, "Keep it out of the plan until `ccs release`."),
        _option("--background", None, "Use only what is idle, and give way when it is needed."),
        _option("--deadline", TIME, "Agree on an end by then, or be refused."),
        _option("--spare-nodes", COUNT, "For the deadline: nodes that stand by."),
        _option("--spare-time", DURATION, "For the deadline: time to run again."),
        _option("--requeue", COUNT, "Run again, at most N times, if a node is lost."),
    ],
    "At the time limit": [
        _option("--extend", DURATION, "Go on for this much longer, if no promise suffers."),
        _option("--extensions", COUNT, "How many times at most. Default: once."),
        _option("--signal", _WARNING, "The warning, and how early: USR2@5m. Default: USR1."),
        _option("--if-caught", None, "Send it only to processes that catch it."),
        _option("--restartable", None, "Run in pieces that fill gaps, until it exits with 0."),
        _option("--min-slice", DURATION, "The shortest piece that is of use."),
    ],
    "The reservation": [
        _option("--users", _text("a,b"), "Who else may run jobs in it.", many=True),
        _option("--accounts", _text("a,b"), "Jobs under these may run in it too.", many=True),
        _option("--lend", None, "Let background jobs use what is idle of it."),
        _option("--release-idle", DURATION, "End it once it has had no job for so long."),
        _option("--every", _text("period", notation.parse_period), "A series: day, week, 3d."),
        _option("--count", COUNT, "How many the series has."),
        _option("--zone", _text("name", parse_zone), "Of its times: Europe/Berlin.", is_eager=True),
    ],
    "The command": [
        _option("--array", _text("range", notation.parse_array), "A job per index: 1-100%10."),
        _option("-o --output", click.Path(), "File for the output; %j is the id, %a the index."),
        _option("--chdir", click.Path(), "Directory to run in. Default: this one."),
        _option("--env", pair("name=value"), "Set a variable.", many=True),
        _option("--clean-env", None, "Do not pass on this shell's environment."),
    ],
    "Other options": [
        _option("--name", _text("text"), "What listings call it."),
        _option("--account", _text("name"), "What its usage and limits count under."),
        _option("--priority", COUNT, "For operators: higher goes first."),
        _option("--notify", _text("when"), f"Tell me of: {', '.join(OCCASIONS)}.", many=True),
        _option("--mail", _text("address"), "Where to. Default: your address at the site."),
        _option("--label", pair("name=value"), "A note for tools.", many=True),
        _option("--key", _text("text"), "A second submit with this key makes no new request."),
    ],
}
OPTIONS = {str(option.name): option for section in _SECTIONS.values() for option in section}

_COMMAND = {"array", "output", "chdir", "env", "clean_env"}
_MAPPINGS = {"env", "label"}
_SERIES = {"every", "count", "zone"}
_OF_RESERVATIONS = {"users", "accounts", "lend", "release_idle", *_SERIES}
_OF_JOBS = {
    *("inside", "background", "deadline", "spare_nodes", "spare_time", "requeue"),
    *("signal", "if_caught", "restartable", "min_slice", *_COMMAND),
}


def _all_but(*names: str) -> list[click.Option]:
    return [option for name, option in OPTIONS.items() if name not in names]


JOB = _all_but(*_OF_RESERVATIONS)
ATTACHED = _all_but(*_OF_RESERVATIONS, "array", "background", "restartable", "min_slice")
RESERVATION = _all_but(*_OF_JOBS)
OFFER = _all_but(*_OF_JOBS, *_SERIES, "hold", "key")
ALTERATION = _all_but(*_COMMAND, *_SERIES, "hold", "key", "inside", "tentative")


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """What click parsed as keywords for the SDK, without the options that were left out."""
    options = {
        name: value
        for name, value in values.items()
        if value is not None and value is not False and value != ()
    }
    for name in options.keys() & {"after", "after_any"}:
        options[name] = tuple(id for ids in options[name] for id in ids)
    for name in options.keys() & _MAPPINGS:
        options[name] = dict(options[name])
    return options


def overridden(weak: Mapping[str, Any], strong: Mapping[str, Any]) -> dict[str, Any]:
    """As `overlay`. A --prefer goes when the range that it was meant for does."""
    options = dict(overlay(cast(JobOptions, weak), cast(JobOptions, strong)))
    if "prefer" not in strong and is_diffuse(weak) and not is_diffuse(options):
        options.pop("prefer", None)
    return options


def is_diffuse(options: Mapping[str, Any]) -> bool:
    return isinstance(options.get("time"), tuple) or ranged(options) is not None


def ranged(options: Mapping[str, Any]) -> str | None:
    """The name of the option that is a range of widths."""
    for name in options.keys() & {"nodes", "tasks", "cpus", "gpus"}:
        if notation.parse_width(notation.split_gpus(options[name])[1]).is_range:
            return name
    return None


def split_at_dashes(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words before the first `--`, and the rest with it."""
    end = words.index("--") if "--" in words else len(words)
    return list(words[:end]), list(words[end:])


class RequestCommand(click.Command):
    """Its help has the many options in sections, and it knows what Slurm calls them."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            from ccs.cli.habits import in_our_words

            raise in_our_words(error) from None

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        titles = {option: title for title, section in _SECTIONS.items() for option in section}
        rows: dict[str, list[tuple[str, str]]] = {title: [] for title in _SECTIONS}
        for param in self.get_params(ctx):
            if isinstance(param, click.Option) and (row := param.get_help_record(ctx)):
                rows[titles.get(param, "Other options")].append(row)
        for title, section in rows.items():
            if section:
                with formatter.section(title):
                    formatter.write_dl([(f"{flags:26}", help) for flags, help in section], 26)


class JobCommand(RequestCommand):
    """Keeps the `--` among its `words`: what follows it is a command, and not a script."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        before, rest = split_at_dashes(args)
        remaining = super().parse_args(ctx, before)
        ctx.params["words"] = (*(ctx.params["words"] or ()), *rest)
        return remaining
