"""`map`, and what the commands that start a campaign share."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import click

import ccs
from ccs.cli.campaigns.progress import follow, heading
from ccs.cli.common.options import COUNT, Parsed, checked, island_option, json_option, option_group
from ccs.cli.common.output import notice, print_json, say
from ccs.cli.jobs.submit import connect
from ccs.client.campaigns.results import Campaign
from ccs.model.errors import InvalidInput
from ccs.model.notation import parse_duration, parse_size

_OF_THE_STEP = ("input", "glob", "range", "csv", "lines", "records", "cpus", "mem", "gpus", "time")
_DURATION = Parsed("duration", checked(parse_duration))


def _launcher(text: str) -> tuple[str, dict[str, str]]:
    name, *settings = text.split(",")
    if not all("=" in each for each in settings):
        raise InvalidInput("Write NAME, or NAME,option=value,option=value.")
    return name, dict(each.split("=", 1) for each in settings)


# Each of these overrides the key in the campaign's file, if there is one.
campaign_options = option_group(
    click.option("--out", multiple=True, metavar="DIR", help="Or a URL. Again: a fallback."),
    click.option("--retries", type=COUNT, help="After a failure. Default: 3."),
    click.option("--resume", is_flag=True, help="Reuse the results of tasks that look unchanged."),
    click.option("--force", is_flag=True, help="Reuse nothing, whatever else says so."),
    click.option("--name", metavar="TEXT", help="What listings call it."),
    click.option("--mail", metavar="ADDRESS", help="For the last mail, or `none`."),
    click.option("--pilots", "max", type=COUNT, help="At most so many. Default: 100."),
    click.option("--pilot-time", type=_DURATION, help="The longest life of a pilot."),
    click.option("--background", is_flag=True, help="Pilots use only what is idle."),
    click.option("-p", "--partition", metavar="NAME", help="For pilots on this island."),
    click.option("--account", metavar="NAME", help="For pilots on this island."),
    click.option(
        "--launcher",
        type=Parsed("name[,k=v]", _launcher),
        multiple=True,
        help="Start pilots through it: slurm,cpus=8. Again: several.",
    ),
    click.option("--wait", is_flag=True, help="Until the end. Exit with 0 if all is done."),
    island_option,
    json_option,
)


def described(values: Mapping[str, Any], base: Mapping[str, Any]) -> dict[str, Any]:
    """Return a campaign's keys: `base`, as the options change it."""
    given = {key: it for key, it in values.items() if it not in (None, ()) and it is not False}
    description = dict(base)
    description |= {
        key: given[key] for key in ("retries", "resume", "force", "name") if key in given
    }
    if "resume" in given and "force" not in given:
        description.pop("force", None)
    if "out" in given:
        description["out"] = [
            out if "://" in out else out and os.path.abspath(out) for out in given["out"]
        ]
    if "mail" in given:
        description["mail"] = given["mail"] != "none" and given["mail"]
    pilots = {
        key.removeprefix("pilot_"): given[key]
        for key in ("max", "pilot_time", "background", "partition", "account")
        if key in given
    }
    if pilots and isinstance(before := description.get("pilots", {}), dict):
        description["pilots"] = before | pilots
    if "launcher" in given:
        description["launchers"] = {}
        for name, options in given["launcher"]:
            description["launchers"].setdefault(name, []).append(options)
    if isinstance(chosen := description.get("launchers"), dict):
        _check_launchers(chosen)
    return description


def _check_launchers(chosen: Mapping[str, object]) -> None:
    """Check launchers here, since the SDK cannot, and a mistake would show only as a failure."""
    from ccs import launchers

    for name, settings in chosen.items():
        for options in settings if isinstance(settings, list) else [settings]:
            launchers.find(name).with_options(options if isinstance(options, dict) else {})


def launch(create: "Callable[[ccs.Client], Campaign]", values: Mapping[str, Any]) -> int:
    with connect(values["island"]) as client:
        campaign = create(client)
        for warning in campaign.warnings:
            notice(f"ccs: {warning}")
        if values["wait"]:
            notice(f"ccs: {heading(campaign)}")
            return follow(client, campaign, None, as_json=values["as_json"])
    if values["as_json"]:
        print_json(campaign)
    else:
        say(heading(campaign))
        notice(f"`ccs campaign show {campaign.id}` shows how far it is.")
    return 0


@click.command("map", context_settings={"allow_interspersed_args": False})
@click.option("--input", metavar="FILE", help="A file to split: a path, a URL, or - for stdin.")
@click.option("--lines", type=COUNT, help="So many lines make a piece. Default: 1.")
@click.option("--records", type=COUNT, help="So many FASTA records make a piece.")
@click.option("--glob", metavar="PATTERN", help="A task for each file: 'data/**/*.tif'.")
@click.option("--range", metavar="A-B[:STEP]", help="A task for each number, as {item}.")
@click.option("--csv", metavar="FILE", help="A task for each row, with {COLUMN} for each column.")
@click.option("-c", "--cpus", type=COUNT, help="For each task. Default: 1.")
@click.option("--mem", type=Parsed("size", checked(parse_size)), help="For each task.")
@click.option("--gpus", type=COUNT, help="For each task.")
@click.option("-t", "--time", type=_DURATION, help="The time limit of each try.")
@campaign_options
@click.argument("command", nargs=-1, metavar="-- COMMAND...")
def map_(command: tuple[str, ...], **values: Any) -> int:
    """Run a command for each piece of an input, until all have succeeded.

    {input} is the path of the task's piece; without it, the piece is the command's stdin. Its
    stdout becomes a file in --out, by default results. Earlier results are moved beside it.

    \b
    Examples:
      ccs map --input ids.txt --lines 10 --out hits --wait -- ./compare {input}
      ccs map --glob 'scans/*.tif' --out text -- tesseract {input} -
      ccs map --csv runs.csv --gpus 1 -- python train.py --rate {rate}
    """
    step = {key: values[key] for key in _OF_THE_STEP if values[key] is not None}
    if not step.keys() & {"input", "glob", "range", "csv"}:
        raise click.UsageError("Say where the tasks come from: --input, --glob, --range or --csv.")
    if not command:
        raise click.UsageError("Give the command after --.")
    if "input" in step and "records" not in step:
        step.setdefault("lines", 1)
    step |= {"name": "map", "command": list(command)}
    description = described(values, {"name": os.path.basename(command[0])[:64], "steps": [step]})
    try:
        return launch(lambda client: client.campaigns.create(description), values)
    except InvalidInput as error:
        raise InvalidInput(_in_terms_of_options(str(error))) from None


def _in_terms_of_options(message: str) -> str:
    for key, option in (
        ("steps[1].", "--"),
        ("steps[1]: ", ""),
        ("pilots.max", "--pilots"),
        ("out[1]", "--out"),
    ):
        message = message.replace(key, option)
    return message
