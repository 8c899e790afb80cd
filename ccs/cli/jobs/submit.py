"""The commands `ccs submit`, `ccs reserve` and `ccs offers`."""

import os
import sys
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime
from typing import Any

import click

import ccs
from ccs.cli.common import request_command
from ccs.cli.common.counteroffer import lines
from ccs.cli.common.job_script import job_options, warn
from ccs.cli.common.multi_island import islands_option, offers_across, several
from ccs.cli.common.offer_commands import offering, propose, without
from ccs.cli.common.options import TIME, island_and_json, json_option
from ccs.cli.common.output import Styled, notice, print_json, say
from ccs.client.results import Receipt
from ccs.display import wording
from ccs.display.conditions import conditions
from ccs.model.notation import count
from ccs.model.output import DEFAULT_OUTPUT, output_path
from ccs.model.states import State
from ccs.model.terms import Kind
from ccs.parsing import flags
from ccs.parsing.notation import parse_period
from ccs.parsing.script import terms_of
from ccs.parsing.times import local_zone_name


@click.command(cls=request_command.JobCommand, params=[*flags.JOB])
@click.argument("words", nargs=-1, type=click.Path(), metavar="SCRIPT | -- COMMAND...")
@islands_option
@json_option
def submit(words: tuple[str, ...], island: str | None, as_json: bool, **values: Any) -> None:
    """Put a job into the plan, and learn when it starts.

    It runs in this directory, with this environment, and writes ccs-ID.out. A script is copied now,
    and may carry options in lines such as `#CCS --time 2h` or #SBATCH; the command line wins.

    \b
    Examples:
      ccs submit --time 2h --gpus 1 train.sh
      ccs submit train.sh -- --rate 0.01               arguments for the script
      ccs submit --nodes 2-max --work 16h solve.sh     as wide as ends soonest
      ccs submit --island east,west train.sh           where it starts soonest; or --island all
      ccs submit -t 10m --after 7 -- python report.py
      ccs submit -t 5m --array 1-100%10 -- sh -c 'work $CCS_ARRAY_INDEX'
    """
    options = job_options(words, values, island)
    if names := several(island):
        from ccs.cli.jobs.coallocate import submit_to_soonest  # Most calls never need it.

        island, receipt = submit_to_soonest(names, options)
        _report(receipt, options, as_json, island=island)
        return
    with connect(island) as client, offering(client, options):
        _report(client.submit(**options), options, as_json)


@click.command(cls=request_command.RequestCommand, params=[*flags.RESERVATION])
@island_and_json
def reserve(island: str | None, as_json: bool, **values: Any) -> None:
    """Book resources for later, to run jobs in.

    With --at it starts exactly then; otherwise as soon as it can, and no later than it is told.
    `ccs cancel` ends it early.

    \b
    Examples:
      ccs reserve --nodes 4 --time 2h --at 14:00
      ccs reserve --gpus 1 --time 3h --at 'tomorrow 9am' --name demo
      ccs reserve --nodes 8 --time 2h --at 'tue 10:00' --every week --count 12 --users ada,bob
      ccs run --in 7 --time 10m -- ./experiment
    """
    options = flags.given(values)
    with connect(island) as client, offering(client, options):
        _report(client.reserve(**options), options, as_json)


@click.command(cls=request_command.RequestCommand, params=[*flags.OFFER])
@click.argument("script", required=False, type=click.Path())
@click.option(
    "--between",
    type=TIME,
    nargs=2,
    metavar="T1 T2",
    help="List instead the starts that can be had between two times.",
)
@islands_option
@json_option
def offers(
    script: str | None,
    between: tuple[datetime, datetime] | None,
    island: str | None,
    as_json: bool,
    **values: Any,
) -> None:
    """See what could be had, and book nothing.

    First comes the earliest start in full, then what is smaller or shorter but sooner. Each comes
    with the command that books it; with --tentative, that only holds it.

    \b
    Examples:
      ccs offers --nodes 4 --time 2h
      ccs offers --nodes 4 --time 2h --island all
      ccs offers train.sh                              for a job, with its script's options
      ccs offers --nodes 2-8 --work 16h --tentative 10m
      ccs offers --gpus 2 --time 3h --between 'tomorrow 8am' 'tomorrow 6pm'
    """
    options = flags.given(values)
    if script is not None:
        options = {**terms_of(job_options([script], values, island)), "job": True}
    if names := several(island):
        offers_across(names, between, options, as_json)
        return
    words = ["submit" if script else "reserve", *without(sys.argv[2:], ["--between"], values=2)]
    with ccs.Client(island) as client:
        found = client.offers(between=between, **options)
        proposals = propose(client, found, options, words)
    if as_json:
        print_json([asdict(offer) for offer in found])
    elif found:
        for line in lines(proposals):
            say(line)
    elif between:
        notice("It cannot start between those times. Without --between you see when it can.")
    else:
        notice("The island has nothing to offer. `ccs nodes` shows what is up.")


def connect(island: str | None) -> "ccs.Client":
    """Open a client, and start a personal island if need be."""
    client = ccs.Client(island)
    if client.ensure_island():
        notice("ccs: started a personal island on this machine. `ccs down` stops it.")
    elif owner := client.ensure_agent():
        notice(f"ccs: you use the island that {owner} shares. Your own agent now runs your jobs.")
    return client


def facts(receipt: Receipt) -> dict[str, str]:
    """Describe when a request starts, when it is stopped, what it gets, and its conditions."""
    told = {}
    if receipt.start and not receipt.state.is_final:
        told["starts"] = wording.start(receipt)
    elif receipt.state is State.HELD:
        told["held"] = f"until `ccs release {receipt.id}`"
    else:
        told[receipt.state.value] = wording.cause(receipt) or f"see `ccs show {receipt.id}`"
    if receipt.waits_longer_if:
        told["waits"] = f"longer if {receipt.waits_longer_if}"
    each = " each" if receipt.elements else ""
    told["ends" if receipt.kind is Kind.RESERVATION else "stopped"] = _limit(receipt)
    told["gets"] = wording.resources(receipt) + each
    if receipt.partition_gpus and not receipt.gpus:
        there = "is 1" if receipt.partition_gpus == 1 else f"are {receipt.partition_gpus}"
        told["gets"] += f", no GPU; there {there}: --gpus 1"
    if receipt.emulated:
        told["runs"] = "nothing: its nodes are emulated"
    if receipt.advice:
        told["advice"] = f"{receipt.advice} (`ccs alter {receipt.id}` changes it)"
    return {label: text for label, text in told.items() if text} | conditions(receipt)


def _limit(receipt: Receipt) -> str:
    is_known = receipt.elements or not wording.may_move(receipt)
    end = wording.clock(receipt.end) if receipt.end and is_known else ""
    if wording.is_endless(receipt):
        return ""
    if receipt.restartable:
        return f"{end}, when its first piece is over" if end and not receipt.elements else ""
    limit = f"after {wording.length(receipt.time_limit)}"
    if receipt.elements:
        limit, end = f"{limit} each", end and f"the last is planned to end {end}"
    may_go_on = receipt.open_ended or receipt.extend
    return limit + (end and f" ({end})") + (" at the earliest" if may_go_on else "")


def _report(receipt: Receipt, asked: Mapping[str, Any], as_json: bool, **more: str) -> None:
    warn(*receipt.warnings)
    is_old = receipt.repeated and "key" in asked  # Without a key, only a lost reply repeats.
    if is_old:
        notice(f"ccs: that key has already made {wording.noun(receipt)} {receipt.id}.")
    if as_json:
        print_json(wording.as_document(receipt) | more)
    elif is_old:
        say(wording.standing(receipt))
    else:
        _tell(receipt, asked)


def _tell(receipt: Receipt, asked: Mapping[str, Any]) -> None:
    told = facts(receipt)
    if "every" in asked:
        days = parse_period(asked["every"])
        period = {1: "day", 7: "week"}.get(days, f"{days} days")
        told["repeats"] = (
            f"every {period}, by the clocks of {asked.get('zone') or local_zone_name()}"
        )
    if receipt.kind is Kind.RESERVATION:
        told["use it"] = f"ccs run --in {receipt.id} -- COMMAND"
    elif not receipt.emulated:
        told["output"] = _output(receipt, asked)
    jobs = f": {count(sum(receipt.elements.values()), receipt.kind)}" if receipt.elements else ""
    say(Styled(wording.title(receipt), bold=True), jobs)
    for label, text in told.items():
        say(Styled(f"  {label:8} ", dim=True), text)


def _output(receipt: Receipt, asked: Mapping[str, Any]) -> str:
    directory, pattern = (os.fsencode(asked.get(name, "")) for name in ("chdir", "output"))
    if receipt.elements:
        path = os.path.join(directory, pattern or DEFAULT_OUTPUT)
        return f"{os.fsdecode(path)}; `ccs logs {receipt.id}_INDEX` prints one"
    return os.fsdecode(output_path(directory, pattern, receipt.id, None, None))
