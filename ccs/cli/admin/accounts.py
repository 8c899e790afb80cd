"""The commands of `ccs admin account`."""

import math
from collections.abc import Sequence
from typing import Any

import click

import ccs
from ccs.cli.common.options import Parsed, pass_client
from ccs.cli.common.output import Styled, notice, print_json, print_result, table
from ccs.model.errors import InvalidInput


def _hours(text: str) -> float:
    try:
        return math.inf if text == "none" else float(text)
    except ValueError:
        raise InvalidInput(f"{text!r} is not a number of hours, such as 5000, or none.") from None


_HOURS = Parsed("hours", _hours)


@click.group()
def account() -> None:
    """Keep accounts: who may charge work to each, and how much.

    \b
    Examples:
      ccs admin account set physics --add ada,@physics --cpu-hours 50000 --period quarter
      ccs admin account ls
    """


@account.command(name="set")
@click.argument("name")
@click.option("--add", multiple=True, metavar="USERS", help="New members: users and @groups.")
@click.option("--remove", multiple=True, metavar="USERS", help="Members that leave.")
@click.option("--default-for", multiple=True, metavar="USERS", help="Make it their default.")
@click.option("--cpu-hours", type=_HOURS, help="The budget, or none.")
@click.option("--gpu-hours", type=_HOURS, help="The budget, or none.")
@click.option(
    "--period",
    type=click.Choice(["month", "quarter", "year", "ever"]),
    help="When the budgets begin anew. Default: they are for ever.",
)
@pass_client
def set_(client: "ccs.Client", as_json: bool, **changes: Any) -> None:
    """Make an account, or change it. What you leave out stays as it is.

    \b
    Examples:
      ccs admin account set physics --add ada,@physics --cpu-hours 50000 --period quarter
      ccs admin account set physics --default-for ada --gpu-hours none
    """
    changed = client.access.set_account(**changes)
    return print_json(changed) if as_json else account_table([changed])


@account.command()
@pass_client
def ls(client: "ccs.Client", as_json: bool) -> None:
    """List the accounts, with what is left of their budgets."""
    accounts = client.access.accounts()
    if as_json:
        print_json(accounts)
    elif accounts:
        account_table(accounts)
    else:
        notice("No accounts. `ccs admin account set NAME --add USERS` makes one.")


@account.command()
@click.argument("name")
@pass_client
def delete(client: "ccs.Client", name: str, as_json: bool) -> None:
    """Delete an account. Its usage stays on record, and its requests go on."""
    client.access.delete_account(name)
    print_result({"deleted": name}, f"Deleted the account {name}.", as_json)


def account_table(accounts: Sequence["ccs.Account"], *, with_members: bool = True) -> None:
    table(
        ("ACCOUNT", "CPU-HOURS", "GPU-HOURS", "PERIOD", "MEMBERS"),
        (
            (
                it.name,
                _balance(it.cpu),
                _balance(it.gpu),
                "" if it.period == "ever" else it.period,
                ", ".join(it.members) if with_members else "",
            )
            for it in accounts
        ),
    )


def _balance(budget: "ccs.Budget") -> str:
    if budget.limit_hours is None:
        return f"{_figure(budget.used_hours)} used" if budget.used_hours else ""
    left = max(budget.limit_hours - budget.used_hours - budget.committed_hours, 0)
    text = f"{_figure(left)} of {_figure(budget.limit_hours)} left"
    if budget.committed_hours:
        text += f", {_figure(budget.committed_hours)} committed"
    return text if left else Styled(text, fg="red")


def _figure(hours: float) -> str:
    return f"{hours:,.{0 if hours >= 1000 else 2}f}".removesuffix(".00")
