"""The options that describe a request. Each has the name of the SDK's keyword that it fills."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from ccs.cli.options import COUNT, DURATION, ID, IDS, SIZE, TIME, Parsed, checked
from ccs.client.notation import parse_array, parse_gpus
from ccs.model.errors import InvalidInput
from ccs.model.hosts import expand_hosts


def _variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise InvalidInput(f"{text!r} sets no variable. Write NAME=VALUE.")
    return name, value


def _option(flags: str, type: Any, help: str, *, many: bool = False) -> click.Option:
    return click.Option(flags.split(), type=type, is_flag=type is None, multiple=many, help=help)


def _text(name: str) -> Parsed:
    return Parsed(name, str)


_GPUS = Parsed("[model:]n", checked(parse_gpus))
_HOSTS = Parsed("hosts", checked(expand_hosts))

TERMS = [
    _option("-t --time", DURATION, "Time limit: 90m, 1h30m, 1:30:00. Default: the partition's."),
    _option("-N --nodes", COUNT, "Whole nodes; with other resources, nodes to spread over."),
    _option("--exclusive", None, "Share no node with other requests."),
    _option("-n --tasks", COUNT, "Room for N tasks, on any nodes. The command runs once."),
    _option("-c --cpus", COUNT, "CPUs for each task."),
    _option("--mem", SIZE, "Memory on each node: 512M, 8G. Default: the CPUs' share."),
    _option("--gpus", _GPUS, "GPUs in all: 2, a100:2."),
    _option("--gpus-per-node", _GPUS, "GPUs on each node."),
    _option("--gpu-mem", SIZE, "The least memory of each GPU."),
    _option("-p --partition", _text("name"), "Default: the first that can run it."),
    _option("--feature", _text("name"), "Only nodes with this feature.", many=True),
    _option("--on", _HOSTS, "On these nodes: n1,n2 or 'n[1-4]'.", many=True),
    _option("--exclude", _HOSTS, "Not on these nodes.", many=True),
    _option("--name", _text("text"), "What listings call it."),
    _option("--at", TIME, "Start exactly then: 14:00, 'tomorrow 9am', +20m."),
    _option("--guarantee", None, "Make the first planned start a promise."),
    _option("--not-before", TIME, "Start no earlier."),
    _option("--after", IDS, "Once these have completed.", many=True),
    _option("--after-any", IDS, "Once these have ended, in any way.", many=True),
]
REQUEUE = _option("--requeue", COUNT, "Run again, at most N times, if a node is lost.")
INSIDE = _option("--in inside", ID, "Run inside that reservation.")
ARRAY = _option("--array", Parsed("range", checked(parse_array)), "A job per index: 1-100%10.")
ADMISSION = [
    _option("--hold", None, "Keep it out of the plan until `ccs release`."),
    _option("--key", _text("text"), "A second submit with this key makes no new request."),
]
JOB = [
    *TERMS,
    INSIDE,
    REQUEUE,
    _option("-o --output", click.Path(), "File for the output; %j is the id, %a the index."),
    _option("--chdir", click.Path(), "Directory to run in. Default: this one."),
    _option("--env", Parsed("name=value", _variable), "Set a variable.", many=True),
    _option("--clean-env", None, "Do not pass on this shell's environment."),
    *ADMISSION,
]

_RIVALS = ({"at", "not_before"}, {"gpus", "gpus_per_node"})


def given(values: Mapping[str, Any]) -> dict[str, Any]:
    """What click parsed as keywords for the SDK, without the options that were left out."""
    options = {
        name: value
        for name, value in values.items()
        if value is not None and value is not False and value != ()
    }
    for name in options.keys() & {"after", "after_any"}:
        options[name] = tuple(id for ids in options[name] for id in ids)
    if "env" in options:
        options["env"] = dict(options["env"])
    return options


def overridden(weak: Mapping[str, Any], strong: Mapping[str, Any]) -> dict[str, Any]:
    """Both sets of options. `strong` also beats an option that cannot go with one of its own."""
    beaten = {name for rivals in _RIVALS if rivals & strong.keys() for name in rivals}
    options = {name: value for name, value in weak.items() if name not in beaten} | dict(strong)
    if "env" in options:
        options["env"] = weak.get("env", {}) | strong.get("env", {})
    return options


def split_at_dashes(words: Sequence[str]) -> tuple[list[str], list[str]]:
    """The words before the first `--`, and the rest with it."""
    end = words.index("--") if "--" in words else len(words)
    return list(words[:end]), list(words[end:])


class JobCommand(click.Command):
    """Keeps the `--` among its `words`: what follows it is a command, and not a script."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        before, rest = split_at_dashes(args)
        remaining = super().parse_args(ctx, before)
        ctx.params["words"] = (*(ctx.params["words"] or ()), *rest)
        return remaining
