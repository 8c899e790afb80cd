"""`ccs simulate`: replay a log, under one scenario or many."""

import inspect
import shlex
import sys
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from ccs.cli.common.options import Parsed, json_option
from ccs.cli.common.output import notice, print_json
from ccs.cli.simulation.accounts import with_dumped_accounts
from ccs.cli.simulation.scenario_options import what_if_options
from ccs.cli.simulation.tables import print_comparison, progress_bar
from ccs.cli.simulation.workloads import (
    SYNTHETIC,
    counting_nodes,
    listed_nodes,
    load,
    log_options,
    names,
    node_options,
)
from ccs.config.policy_loader import POLICIES, load_policy
from ccs.model.errors import InvalidInput
from ccs.model.machine import Island, Planning
from ccs.model.notation import listing
from ccs.simulator import comparison
from ccs.simulator.experiment import Run, simulate_all
from ccs.simulator.machine import processors_of
from ccs.simulator.report.files import write_charts, write_jobs, write_page
from ccs.simulator.scenario import SETTINGS, SHARES, Method, Scenario
from ccs.simulator.slurm_priority import SlurmSettings


def _setting(text: str) -> tuple[str, object]:
    """The value is read as in the config file, so that a policy gets the same from both."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InvalidInput(f"{text!r} has no value. Write {text}=VALUE.")
    try:
        return key, tomllib.loads(f"value = {value}")["value"]
    except tomllib.TOMLDecodeError:
        return key, value


def _writable(text: str) -> Path:
    """Check an output path now, so that it does not fail after an hour's replay."""
    if not (path := Path(text)).absolute().parent.is_dir():
        raise InvalidInput(f"There is no directory {path.parent}.")
    if path.is_dir():
        raise InvalidInput(f"{text} is a directory. Name a file.")
    return path


_FILE = Parsed("file", _writable)


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, type=click.Path(allow_dash=True))
@what_if_options
@click.option(
    "--policy-option",
    "settings",
    type=Parsed("setting", _setting),
    multiple=True,
    metavar="KEY=VALUE",
    help="An argument for the policy's class.",
)
@click.option(
    "--slurm-option",
    "slurm_options",
    type=Parsed("setting", _setting),
    multiple=True,
    metavar="KEY=N",
    help="For --scheduler slurm, as in slurm.conf: bf_window, PriorityWeightAge, ...",
)
@click.option("--config", metavar="FILE", help="An island to replay on, with memory and GPUs.")
@click.option(
    "--accounts",
    type=click.Path(path_type=Path),
    metavar="DUMP",
    help="Its tree of accounts, with shares and limits, from `sacctmgr dump`.",
)
@node_options
@log_options
@click.option("--repeats", type=click.IntRange(1), default=1, metavar="N", help="With N seeds.")
@click.option("--check", is_flag=True, help="Verify the rules after every event. Slow.")
@click.option("--no-forecasts", is_flag=True, help="Leave out expected starts. Faster.")
@click.option("--workers", type=click.IntRange(1), metavar="N", help="Replays at once (all cores).")
@click.option(
    "--by",
    type=click.Choice(list(comparison.BREAKDOWNS)),
    multiple=True,
    help="Break the waits down.",
)
@click.option("--report", type=_FILE, metavar="FILE.html", help="Write a page with charts.")
@click.option(
    "--charts",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="As SVG files.",
)
@click.option("--jobs-out", type=_FILE, metavar="FILE.csv", help="Write each job's start and end.")
@json_option
def simulate(
    logs: Sequence[str],
    settings: Sequence[tuple[str, object]],
    slurm_options: Sequence[tuple[str, object]],
    config: str | None,
    accounts: Path | None,
    nodes: str | None,
    node_columns: Mapping[str, str],
    sample_nodes: int | None,
    limit: int | None,
    columns: Mapping[str, str],
    skip_broken: bool,
    seed: int,
    repeats: int,
    check: bool,
    no_forecasts: bool,
    workers: int | None,
    by: Sequence[str],
    report: Path | None,
    charts: Path | None,
    jobs_out: Path | None,
    as_json: bool,
    **what_ifs: Any,
) -> None:
    """Replay a log through the island's own planner, and through queues to compare it with.

    LOG is in the Standard Workload Format, a CSV with a header, from `sacct --parsable2`, a PBS
    accounting log, or from `ccs ls --all --json`: plain or compressed, in one file or many, or -
    for stdin. The word `island` is the running island's history, and `synthetic` a generated
    workload.

    Options shown with ",.." take several values, and every combination is replayed.

    \b
    Examples:
      ccs simulate synthetic --scheduler plan,easy,queue --report report.html
      ccs simulate KTH-SP2.swf.gz --policy fcfs,sjf --estimates logged,exact
      ccs simulate jobs.sacct --config island.toml --load 1,1.2 --by width
      ccs simulate tasks.csv --nodes nodes.csv --column limit=max_time:min
      ccs simulate synthetic --background 0,20% --evicted restart,resume --by kind
    """
    if not logs:
        raise InvalidInput("Name a log to replay. To try it without one: ccs simulate synthetic")
    inputs = {Path(path).resolve() for path in (*logs, nodes, accounts) if path}
    if inputs & {p.resolve() for p in (report, jobs_out) if p}:
        raise InvalidInput("That would overwrite the log. Write to another file.")
    if sum(map(bool, (config, nodes, what_ifs["processors"]))) > 1:
        raise InvalidInput("Give only one of --processors, --nodes and --config.")
    choices = {
        name: value if isinstance(value, list) else [value]
        for name, value in what_ifs.items()
        if value not in (None, [])
    }
    if slurm_options:
        SlurmSettings.of(dict(slurm_options))  # Fail here, and not later in a worker.
        choices["slurm_options"] = [dict(slurm_options)]
    generated = names(logs, SYNTHETIC)
    if repeats > 1 and not (generated or choices.keys() & {*SHARES, "fail_every"}):
        raise InvalidInput(
            "Nothing here is random, so all repeats would be alike. "
            "--repeats goes with synthetic, --fail-every, or a share of jobs such as --fixed."
        )

    island = listed_nodes(nodes, node_columns, sample_nodes)
    island = _read_island(config) if config else island
    processors = sum(node.cpus for node in island.nodes) if island else None
    processors = min(choices.get("processors", [processors]))
    workload, live = load(logs, limit, skip_broken, seed, processors, columns)
    workload = counting_nodes(workload, nodes)
    if island and live:
        island = island.with_accounts(live.account_tree, live.limits)
    island = island or (None if nodes or "processors" in choices else live)
    if accounts:
        if not island or live:
            raise InvalidInput("--accounts goes with a log, and --config or --nodes FILE.csv.")
        island = with_dumped_accounts(island, accounts)
    base = _base(processors or processors_of(workload), island, "guaranteed" in choices)
    scenarios = base.variations(choices)
    if "policy" not in choices and not config:  # The literature's conservative is fcfs.
        scenarios = [
            replace(one, policy="fcfs") if one.scheduler is Method.CONSERVATIVE else one
            for one in scenarios
        ]
    scenarios = _with_options(scenarios, dict(settings), base)
    _mention_unused(choices, scenarios)
    runs: list[Run] = []
    for each in range(seed, seed + repeats):
        if generated and each != seed:
            workload, _ = load(logs, limit, skip_broken, each, processors, columns)
        runs += (
            Run(workload, replace(one, seed=each), island, check, not no_forecasts)
            for one in scenarios
        )

    with progress_bar(sum(len(run.workload.jobs) for run in runs)) as progress:
        results = simulate_all(runs, workers, progress)

    entries = comparison.compare(results)
    command = shlex.join(["ccs", *sys.argv[1:]])
    written = [  # Write the files first, or `| head` would end the command before that.
        *(write_jobs(entries, jobs_out) if jobs_out else []),
        *([write_page(entries, report, command)] if report else []),
        *([write_charts(entries, charts)] if charts else []),
    ]
    for remark in comparison.remarks_on(entries):
        notice(remark)
    if as_json:
        documents = [result.as_json() | {"command": command} for result in results]
        print_json(documents if len(documents) > 1 else documents[0])
    else:
        print_comparison(entries, by)
    if written:
        notice(f"Wrote {listing(written)}.")


def _read_island(path: str) -> Island:
    from ccs.config.file import read_island  # pydantic is slow to load, and most replays need none.

    island = read_island(path)
    if not (island.nodes and all(node.cpus and node.memory_mib for node in island.nodes)):
        raise InvalidInput(
            f"{path} leaves it to its nodes to say what they have as they join. To simulate them, "
            "give each its cpus and memory in a [[nodes]] table."
        )
    return island


def _base(processors: int, island: Island | None, on_request: bool) -> Scenario:
    """Make the base scenario. If a share of jobs asks for promises, no other job gets one."""
    planning = island.planning if island else Planning()
    return Scenario(
        processors=processors,
        policy=planning.policy,
        policy_options=planning.policy_options,
        guaranteed_per_user=0 if on_request else planning.guaranteed_per_user,
    )


def _with_options(
    scenarios: Sequence[Scenario], options: dict[str, object], base: Scenario
) -> list[Scenario]:
    """Give the options only to the policies that take them, so plain fcfs can be compared."""
    policies = {scenario.policy for scenario in scenarios}
    takers = {policy for policy in policies if _takes(policy, options)} or policies
    given = {
        policy: (base.policy_options if policy == base.policy else {})
        | (options if policy in takers else {})
        for policy in policies
    }
    for policy, its_options in given.items():
        load_policy(policy, its_options)  # Fail here, and not later in a worker.
    return [replace(one, policy_options=given[one.policy]) for one in scenarios]


def _takes(policy: str, options: dict[str, object]) -> bool:
    if policy not in POLICIES:
        return True
    return options.keys() <= inspect.signature(POLICIES[policy]).parameters.keys()


def _mention_unused(choices: dict[str, list[Any]], scenarios: Sequence[Scenario]) -> None:
    used = {name for scenario in scenarios for name in scenario.parameters()}
    if "slurm_options" in choices.keys() - used:
        notice("--slurm-option changes nothing here: it is for --scheduler slurm.")
    for name in sorted(choices.keys() - used - {"slurm_options"}):
        needs = SETTINGS.get(name, [""])[0]
        owner = _option(needs) if needs and needs not in choices else "--scheduler plan"
        notice(f"{_option(name)} changes nothing here: it is for {owner}.")


def _option(field: str) -> str:
    return "--" + field.replace("_", "-")
