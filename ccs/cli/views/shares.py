"""The command `ccs shares`."""

from collections.abc import Sequence
from dataclasses import replace

import click

import ccs
from ccs.cli.common.options import pass_client
from ccs.cli.common.output import Styled, print_json, say, table
from ccs.client.accounts import ServiceClass
from ccs.display import accounts as words
from ccs.model.errors import NotFound
from ccs.model.notation import quoted

_HEADS = ("ACCOUNT", "USER", "SHARES", "SHARE", "USE", "HOURS", "RANK", "BUDGET LEFT", "LIMITS")
_CLASS_HEADS = ("CLASS", "PRIORITY", "PREEMPTIBLE", "LIMITS")


@click.command()
@click.option("-u", "--user", metavar="NAME", help="Only this user, and the accounts above them.")
@click.option("--account", metavar="NAME", help="Only this account, with all above and below it.")
@pass_client
def shares(client: "ccs.Client", user: str | None, account: str | None, as_json: bool) -> None:
    """Show the tree of accounts, and where each account and user stands in it.

    SHARE and USE are parts of what all siblings have. HOURS is the use in CPU-hours, with a GPU as
    its node's CPUs for each GPU. The user of RANK 1 goes first. A second table has the classes of
    service that --qos takes.

    \b
    Examples:
      ccs shares
      ccs shares --account physics
    """
    report = client.access.shares()
    rows = _selected(report.standings, user, account)
    if as_json:
        return print_json(replace(report, standings=tuple(rows)))
    me = client.access.whoami().user
    table(_HEADS, (_row(it, me) for it in rows), spare=("HOURS", "SHARES"))
    if report.classes:
        say()
        table(_CLASS_HEADS, map(_class_row, report.classes))
    say()
    return say(Styled(words.how_shares_count(report), dim=True))


def _selected(
    rows: Sequence["ccs.Standing"], user: str | None, account: str | None
) -> list["ccs.Standing"]:
    lineages = words.lineages(rows)
    if account not in lineages:
        raise NotFound(f"There is no account {quoted(account or '')}. `ccs shares` shows all.")
    found = {
        it for it in rows if user in (None, it.user) and account in (None, *lineages[it.account])
    }
    if not found:
        raise NotFound(f"{quoted(user or '')} is in no such account that you can see into.")
    above = {name for it in found for name in lineages[it.account]}
    return [it for it in rows if it in found or (not it.user and it.account in above)]


def _row(it: "ccs.Standing", me: str) -> tuple[str, ...]:
    name = "" if it.user else f"{'  ' * it.depth}{it.account}{' (deleted)' * it.deleted}"
    left = words.budgets_left(it)
    is_spent = any(budget and not budget.left_hours for budget in (it.cpu, it.gpu))
    return (
        name,
        Styled(it.user or "", bold=it.user == me),
        str(it.shares),
        words.percent(it.share),
        words.percent(it.use),
        words.hours(it.used_hours),
        str(it.rank or ""),
        Styled(left, fg="red") if is_spent else left,
        words.limits(it.limits),
    )


def _class_row(it: ServiceClass) -> tuple[str, ...]:
    return it.name, str(it.priority), "yes" if it.preemptible else "no", words.class_limits(it)
