"""The command `ccs usage`."""

import csv
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import click

import ccs
from ccs.cli.common.options import pass_client
from ccs.cli.common.output import Styled, csv_cell, notice, print_json, printable, say, table
from ccs.cli.common.past_times import PAST
from ccs.display import wording
from ccs.model.notation import format_size

_FIGURES = (
    *("jobs", "reservations", "cpu_hours", "gpu_hours"),
    *("cpu_time_hours", "peak_memory_mib", "met", "violated"),
)
_KEYS = {
    None: ("user", "account"),
    "user": ("user",),
    "account": ("account",),
    "request": ("id", "name", "user", "account", "start", "end"),
}


@click.command()
@click.option("-u", "--user", metavar="NAME", help="Only this user's.")
@click.option("--account", metavar="NAME", help="Only this account's.")
@click.option("--subtree", is_flag=True, help="An account includes those below it.")
@click.option("--since", type=PAST, help="A time, or how long ago.")
@click.option("--until", type=PAST, help="Default: now.")
@click.option(
    "--by", type=click.Choice(["user", "account", "request"]), help="Default: by user and account."
)
@click.option("--csv", "as_csv", is_flag=True, help="Print the totals for a spreadsheet.")
@pass_client
def usage(client: "ccs.Client", as_csv: bool, as_json: bool, **query: Any) -> None:
    """Add up the hours that were held and the CPU time that was used, and report on agreements.

    Running work counts up to now. A reservation counts in full, and the jobs inside it add no
    hours.

    \b
    Examples:
      ccs usage
      ccs usage --by request --user ada --since 7d
      ccs usage --account science --subtree --by account
      ccs usage --by account --since 2027-03 --until 2027-04 --csv
    """
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    report = client.usage(**query)
    names = (*_KEYS[query["by"]], *_FIGURES)
    totals = [{name: getattr(total, name) for name in names} for total in report.totals]
    if as_json:
        return print_json({"totals": totals, "agreements": [*map(_agreement, report.agreements)]})
    if as_csv:
        return _print_csv(names, totals)
    if not report.totals:
        in_a_period = query["since"] or query["until"]
        return notice("Nothing has run in that time." if in_a_period else "Nothing has run.")
    table(
        (
            *("ID", "NAME", "USER", "ACCOUNT", "JOBS", "RESERVATIONS", "CPU-HOURS", "OF THEM USED"),
            *("GPU-HOURS", "PEAK MEMORY", "AGREEMENTS"),
        ),
        map(_total_row, report.totals),
        spare=("AGREEMENTS", "PEAK MEMORY", "RESERVATIONS"),
    )
    if violated := [each for each in report.agreements if each.violated]:
        say()
        table(("ID", "NAME", "USER", "DEADLINE", "AGREEMENT"), map(_violation_row, violated))
    return None


def _agreement(total: "ccs.Total") -> dict[str, object]:
    assert total.agreement
    names = ("id", "name", "user", "account", "deadline", "end")
    return {name: getattr(total, name) for name in names} | asdict(total.agreement)


def _print_csv(names: Sequence[str], rows: Sequence[Mapping[str, object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(names)
    writer.writerows(map(_cell, row.values()) for row in rows)


def _cell(value: object) -> object:
    return csv_cell(printable(value) if isinstance(value, str) else value)


def _total_row(total: "ccs.Total") -> tuple[str, ...]:
    return (
        str(total.id or ""),
        total.name or "",
        total.user or "",
        total.account or ("" if total.user else "(none)"),
        "" if total.id else f"{total.jobs:,}",
        f"{total.reservations:,}" if total.reservations else "",
        f"{total.cpu_hours:,.2f}",
        "" if total.cpu_time_hours is None else f"{total.cpu_time_hours:,.2f}",
        f"{total.gpu_hours:,.2f}" if total.gpu_hours else "",
        format_size(total.peak_memory_mib) if total.peak_memory_mib else "",
        f"{total.met} met, {total.violated} violated" if total.met or total.violated else "",
    )


def _violation_row(total: "ccs.Total") -> tuple[str, ...]:
    assert total.deadline
    assert total.agreement
    cause = wording.with_local_times(total.agreement.cause or "").rstrip(".")
    return (
        *(str(total.id), total.name or "", total.user or ""),
        wording.clock(total.deadline, exact=True),
        Styled(f"violated: {cause}", fg="red"),
    )
