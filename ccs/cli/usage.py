"""`usage`."""

from dataclasses import asdict

import click

import ccs
from ccs.cli import wording
from ccs.cli.conditions import outcome
from ccs.cli.options import island_option, json_option
from ccs.cli.output import Styled, notice, print_json, say, table
from ccs.client.results import Record, Total


@click.command()
@click.option("-u", "--user", metavar="NAME", help="Only this user's.")
@click.option("--account", metavar="NAME", help="Only this account's.")
@island_option
@json_option
def usage(user: str | None, account: str | None, island: str | None, as_json: bool) -> None:
    """Add up hours by user and account, and report on agreements.

    Running work counts up to now. A reservation counts in full, and the jobs inside it add no
    hours.

    \b
    Examples:
      ccs usage
      ccs usage --account physics --json
    """
    with ccs.Client(island) as client:
        report = client.usage(user=user, account=account)
    if as_json:
        totals = [asdict(total) for total in report.totals]
        agreements = [_agreement(record) for record in report.agreements]
        return print_json({"totals": totals, "agreements": agreements})
    if not report.totals:
        return notice("Nothing has run.")
    table(
        ("USER", "ACCOUNT", "JOBS", "RESERVATIONS", "CPU-HOURS", "GPU-HOURS", "AGREEMENTS"),
        map(_total_row, report.totals),
    )
    if violated := [
        each for each in report.agreements if each.agreement and not each.agreement.met
    ]:
        say()
        table(("ID", "NAME", "USER", "DEADLINE", "AGREEMENT"), map(_violation_row, violated))
    return None


def _agreement(record: Record) -> dict[str, object]:
    assert record.agreement
    names = ("id", "name", "user", "account", "deadline", "end")
    return {name: getattr(record, name) for name in names} | asdict(record.agreement)


def _total_row(total: Total) -> tuple[str, ...]:
    return (
        total.user,
        total.account or "",
        f"{total.jobs:,}",
        f"{total.reservations:,}" if total.reservations else "",
        f"{total.cpu_hours:,.2f}",
        f"{total.gpu_hours:,.2f}" if total.gpu_hours else "",
        f"{total.met} met, {total.violated} violated" if total.met or total.violated else "",
    )


def _violation_row(record: Record) -> tuple[str, ...]:
    assert record.deadline
    deadline = wording.clock(record.deadline, exact=True)
    return record.label, record.name, record.user, deadline, Styled(outcome(record), fg="red")
