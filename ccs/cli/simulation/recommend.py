"""`ccs admin recommend`: replay the island's history under each policy."""

from dataclasses import replace
from itertools import islice

import click

import ccs
from ccs.cli.common.options import pass_client
from ccs.cli.common.output import Styled, notice, print_json, say
from ccs.cli.simulation.accounts import with_live_accounts
from ccs.cli.simulation.tables import print_comparison, progress_bar
from ccs.cli.simulation.workloads import history_of
from ccs.config.policy_loader import POLICIES
from ccs.model.machine import Island
from ccs.simulator import comparison, recommendation
from ccs.simulator.experiment import Run, simulate_all
from ccs.simulator.scenario import Scenario
from ccs.simulator.workload import Jobs


@click.command()
@click.option(
    "--last",
    type=click.IntRange(1),
    default=5_000,
    show_default=True,
    metavar="N",
    help="Replay so many of the latest jobs.",
)
@click.option(
    "--config",
    metavar="FILE",
    help="The island's, so that its limits, classes and quotas count too.",
)
@pass_client
def recommend(client: "ccs.Client", last: int, config: str | None, as_json: bool) -> None:
    """Replay the island's own history under each policy, and recommend one.

    It weighs mean wait, slowdown, longest wait and the error of the planned start alike, and
    changes nothing. Whether shares should be fair is for you to say: a replay cannot.

    \b
    Examples:
      ccs admin recommend
      ccs admin recommend --last 20000 --config island.toml
    """
    workload, machine = history_of(client)
    present = client.island().policy
    if config:
        from ccs.config.file import read_island  # pydantic is slow to load.

        declared = read_island(config)
        # A cluster's config need not list its nodes, nor say what they have.
        is_cluster = declared.head.addresses
        machine = _under_the_rules_of(declared, machine) if is_cluster else declared
    machine = with_live_accounts(machine, client)
    planning = machine.planning if config else replace(machine.planning, policy=present)
    if (present := planning.policy) not in POLICIES and not config:
        notice(f"The island's own policy {present} takes --config. This compares with fcfs.")
        present = "fcfs"
    latest = Jobs(islice(workload.jobs, max(len(workload.jobs) - last, 0), None))
    workload = replace(workload, jobs=latest)
    scenarios = [
        Scenario(
            processors=sum(node.cpus for node in machine.nodes),
            policy=name,
            policy_options=planning.policy_options if name == planning.policy else {},
            guaranteed_per_user=planning.guaranteed_per_user,
        )
        for name in dict.fromkeys([present, *POLICIES])
    ]
    with progress_bar(len(latest) * len(scenarios)) as progress:
        results = simulate_all([Run(workload, each, machine) for each in scenarios], None, progress)

    replays = {result.run.scenario.policy: result.figures for result in results}
    advice = recommendation.recommend(replays, present)
    if as_json:
        documents = [result.as_json() for result in results]
        print_json(advice._asdict() | {"present": present, "replays": documents})
        return
    print_comparison(comparison.compare(results), ())
    say()
    say(Styled(advice.reason, bold=True))
    if advice.policy != present:
        say(f'Set policy = "{advice.policy}" under [planning] in the config.')


def _under_the_rules_of(declared: Island, machine: Island) -> Island:
    """Leave out the rules of partitions that the listed nodes do not show, such as overlaps."""
    known = {None, "*", *(partition.name for partition in machine.partitions)}
    return replace(
        machine,
        planning=declared.planning,
        qos=declared.qos,
        limits=tuple(it for it in declared.limits if it.partition in known),
        quotas=tuple(it for it in declared.quotas if it.partition in known),
    )
