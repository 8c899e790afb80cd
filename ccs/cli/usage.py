"""`usage`."""

import csv
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Literal

import click

import ccs
from ccs.cli.options import island_option, json_option
from ccs.cli.output import Styled, notice, print_json, printable, say, table
from ccs.cli.past import PAST
from ccs.cli.spreadsheet import cell
from ccs.client import wording
from ccs.model.notation import format_size

if TYPE_CHECKING:
    from ccs.client.accounting import Total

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
@click.option("--since", type=PAST, help="A time, or how long ago.")
@click.option("--until", type=PAST, help="Default: now.")
@click.option(
    "--by", type=click.Choice(["user", "account", "request"]), help="Default: by user and account."
)
@click.option("--csv", "as_csv", is_flag=True, help="Print the totals for a spreadsheet.")
@island_option
@json_option
def usage(
    user: str | None,
    account: str | None,
    since: datetime | None,
    until: datetime | None,
    by: Literal["user", "account", "request"] | None,
    as_csv: bool,
    island: str | None,
    as_json: bool,
) -> None:
    """Add up the hours that were held and the CPU time that was used, and report on agreements.

    Running work counts up to now. A reservation counts in full, and the jobs inside it add no
    hours.

    \b
    Examples:
      ccs usage
      ccs usage --by request --user ada --since 7d
      ccs usage --by account --since 2027-03 --until 2027-04 --csv
    """
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    with ccs.Client(island) as client:
        report = client.usage(user=user, account=account, since=since, until=until, by=by)
    names = (*_KEYS[by], *_FIGURES)
    totals = [{name: getattr(total, name) for name in names} for total in report.totals]
    if as_json:
        return print_json({"totals": totals, "agreements": [*map(_agreement, report.agreements)]})
    if as_csv:
        return _print_csv(names, totals)
    if not report.totals:
        return notice("Nothing has run in that time." if since or until else "Nothing has run.")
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


def _agreement(total: "Total") -> dict[str, object]:
    assert total.agreement
    names = ("id", "name", "user", "account", "deadline", "end")
    return {name: getattr(total, name) for name in names} | asdict(total.agreement)


def _print_csv(names: Sequence[str], rows: Sequence[Mapping[str, object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(names)
    writer.writerows(map(_cell, row.values()) for row in rows)


def _cell(value: object) -> object:
    return cell(printable(value) if isinstance(value, str) else value)


def _total_row(total: "Total") -> tuple[str, ...]:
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


def _violation_row(total: "Total") -> tuple[str, ...]:
    assert total.deadline
    assert total.agreement
    cause = wording.with_local_times(total.agreement.cause or "").rstrip(".")
    return (
        *(str(total.id), total.name or "", total.user or ""),
        wording.clock(total.deadline, exact=True),
        Styled(f"violated: {cause}", fg="red"),
    )
