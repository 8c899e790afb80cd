"""Reads a script's `#SBATCH` lines, and merges them with other options.

Some of Slurm's options depend on others, as --cpus-per-gpu does, and jobs see them in variables. So
ccs's options are first restated as Slurm's, and then all are translated together.
"""

import re
from collections.abc import Callable, Mapping
from typing import Any, cast

from ccs.model.errors import InvalidInput
from ccs.model.notation import parse_size, quoted
from ccs.parsing.keywords import DISPLACES, JobOptions, hosts, is_diffuse, overlay, ranged, seconds
from ccs.parsing.slurm.getopt import Given, HelpWanted
from ccs.parsing.slurm.notation import format_indices
from ccs.parsing.slurm.options import SBATCH, overridden
from ccs.parsing.slurm.request import batch_request, exported
from ccs.parsing.slurm.resources import KEPT_MODEL, gpus_asked

# For each keyword of the SDK, Slurm's options that say the same. The first is the exact one.
_SHAPE = {
    "nodes": ("nodes",),
    "tasks": ("ntasks",),
    "tasks_per_node": ("ntasks-per-node",),
    "cpus": ("cpus-per-task", "cpus-per-gpu"),
    "mem": ("mem", "mem-per-gpu"),
    "mem_per_cpu": ("mem-per-cpu",),
    "gpus": ("gpus",),
    "gpus_per_node": ("gpus-per-node", "gres"),
    "on": ("nodelist", "nodefile"),
}
_NAMES = {
    "name": ("job-name",),
    "array": ("array",),
    "account": ("account",),
    "partition": ("partition",),
    "image": ("container-image",),
}
_COUNTERPARTS = (
    _SHAPE
    | _NAMES
    | {
        **{name: (name,) for name in ("exclusive", "exclude", "priority", "deadline", "signal")},
        **{name: (name,) for name in ("hold", "chdir", "input", "output", "error")},
        "time": ("time", "time-min"),
        "not_before": ("begin",),
        "feature": ("constraint",),
        "licence": ("licenses",),
        "inside": ("reservation",),
        "after": ("dependency",),
        "after_any": ("dependency",),
        "notify": ("mail-type",),
        "mail": ("mail-user",),
        "requeue": ("requeue", "no-requeue"),
        "clean_env": ("export",),
        "mount": ("container-mounts",),
    }
)
_KEPT = {"dependency", "export", "signal"}
"""Each of these options fills several keywords, so a single keyword does not replace it."""
_COUNTED = {"cpus-per-gpu", "mem-per-gpu", "ntasks-per-gpu", "gpus-per-task", "tres-per-task"}
_GPUS = {"gpus", "gpus-per-node", "gres"}
_TOKEN = re.compile(
    r"""\s+|#.*|"((?:\\.|[^"\\])*)"|'((?:\\.|[^'\\])*)'|(\\.|[^\s"'#\\]+)|\\$|(.)""", re.DOTALL
)


def with_line(given: Given, line: str) -> Given:
    """Add the options of an #SBATCH line to those of the lines above it."""
    try:
        options, operands = SBATCH.read(_words(line), earlier=given)
    except HelpWanted:
        raise InvalidInput("-h and -V only print a text. Remove the option.") from None
    if operands and operands[0].lower() in ("hetjob", "packjob"):
        raise InvalidInput("ccs has no heterogeneous jobs. Submit the parts one by one.")
    if operands:
        raise InvalidInput(f"{quoted(operands[0])} is a stray argument: it is no option.")
    if "wrap" in options:
        raise InvalidInput("--wrap is for a command line. Write the command in the script.")
    return options


def batch_job(
    name: str,
    header: Given | None,
    keywords: Mapping[str, Any],
    sbatch: Given | None,
    notice: Callable[[str], None],
) -> dict[str, Any]:
    """Return the keywords of `Client.submit`. `keywords` beat `header`; `sbatch` beats both."""
    strong, weak = sbatch or {}, overridden({}, header or {})
    restated = _restated(keywords, has_shortest="time-min" in weak | strong)
    beaten = {key: None for key, names in _COUNTERPARTS.items() if strong.keys() & names}
    rest = _overlay(keywords, beaten)
    rest = {key: rest[key] for key in rest.keys() - beaten.keys() - restated.keys()}

    replaced = {each for key in rest for each in (key, *DISPLACES.get(key, ()))}
    dropped = {option for key in replaced for option in _COUNTERPARTS.get(key, ())} - _KEPT
    given = {"job-name": name} | {it: weak[it] for it in weak.keys() - dropped}
    given = _beating(given, {_COUNTERPARTS[key][0]: text for key, text in restated.items()})
    given = _beating(given, strong)
    if ranged(rest) and (counted := given.keys() & _COUNTED):
        raise InvalidInput(f"--{min(counted)} cannot go with a range of --{ranged(rest)}.")
    if sbatch is not None:
        given.setdefault("output", "slurm-%A_%a.out" if "array" in given else "slurm-%j.out")
    if "env" in rest and "export" in strong:
        rest["env"] = rest["env"] | exported(strong)[0]

    job = batch_request(given, notice)
    shapes = {*_COUNTED, *(option for names in _SHAPE.values() for option in names)}
    if header is None and strong.keys().isdisjoint(("requeue", "wrap")):
        job.pop("requeue", None)  # A script without #SBATCH lines means the same in `ccs submit`.
    if header is None and keywords and not strong.keys() & shapes:
        # Only #CCS options give the size, so they keep ccs's meaning: bare nodes are whole.
        job = {key: job[key] for key in job.keys() - _SHAPE.keys()}
        rest |= {key: keywords[key] for key in keywords.keys() & _SHAPE.keys()}
    elif "gpus" in rest and "cpus-per-task" not in given:
        job.pop("cpus", None)  # The job gets its GPUs' share of the CPUs.
    return _overlay(job, rest)


def _restated(keywords: Mapping[str, Any], has_shortest: bool) -> dict[str, str]:
    """Restate the keywords that have an equivalent in Slurm as that option's value."""
    texts = {}
    for key, value in keywords.items():
        if key in ("mem", "mem_per_cpu"):
            texts[key] = f"{parse_size(value) if isinstance(value, str) else value}M"
        elif key == "on":
            texts[key] = ",".join(sorted(hosts(value)))
        elif key == "array" and not isinstance(value, str):
            texts[key] = format_indices(value)
        elif key == "time" and has_shortest and not is_diffuse({key: value}):
            texts[key] = f"0:{seconds(value)}"
        elif key in _SHAPE | _NAMES and (
            not ranged({key: value}) or (key == "nodes" and re.fullmatch(r"\d+-\d+", value))
        ):
            texts[key] = str(value)
    return texts


def _beating(weak: Given, strong: Given) -> Given:
    """Merge options. A GPU count replaces one counted in another way, and keeps its model."""
    if strong.keys() & _GPUS:
        beaten = {name: weak[name] for name in weak.keys() & _GPUS - strong.keys()}
        weak = {name: weak[name] for name in weak.keys() - beaten.keys()}
        if model := gpus_asked(beaten)[0]:
            weak[KEPT_MODEL] = model
    return overridden(weak, strong)


def _overlay(weak: Mapping[str, Any], strong: Mapping[str, Any]) -> dict[str, Any]:
    return dict(overlay(cast(JobOptions, weak), cast(JobOptions, strong)))


def _words(text: str) -> list[str]:
    """Split as Slurm does: a # starts a comment even within a word, and a \\ works in quotes."""
    words: list[str | None] = [None]
    for token in _TOKEN.finditer(text):
        if token[4]:
            raise InvalidInput(f"A {token[4]} is left open.")
        if token.lastindex:
            words[-1] = (words[-1] or "") + re.sub(r"\\(.)", r"\1", token[token.lastindex])
        else:
            words.append(None)
    return [word for word in words if word is not None]
