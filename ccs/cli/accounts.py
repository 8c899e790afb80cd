"""`admin account`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

import ccs
from ccs.cli.options import Parsed, island_option, json_option
from ccs.cli.output import Styled, notice, print_json, say, table
from ccs.model.errors import InvalidInput

if TYPE_CHECKING:
    from ccs.client.access import Account, Budget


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
@island_option
@json_option
def set_(
    name: str,
    add: tuple[str, ...],
    remove: tuple[str, ...],
    default_for: tuple[str, ...],
    cpu_hours: float | None,
    gpu_hours: float | None,
    period: str | None,
    island: str | None,
    as_json: bool,
) -> None:
    """Make an account, or change it. What you leave out stays as it is.

    \b
    Examples:
      ccs admin account set physics --add ada,@physics --cpu-hours 50000 --period quarter
      ccs admin account set physics --default-for ada --gpu-hours none
    """
    with ccs.Client(island) as client:
        changed = client.access.set_account(
            name,
            add=add,
            remove=remove,
            default_for=default_for,
            cpu_hours=cpu_hours,
            gpu_hours=gpu_hours,
            period=period,
        )
    return print_json(changed) if as_json else account_table([changed])


@account.command()
@island_option
@json_option
def ls(island: str | None, as_json: bool) -> None:
    """List the accounts, with what is left of their budgets."""
    with ccs.Client(island) as client:
        accounts = client.access.accounts()
    if as_json:
        print_json(accounts)
    elif accounts:
        account_table(accounts)
    else:
        notice("No accounts. `ccs admin account set NAME --add USERS` makes one.")


@account.command()
@click.argument("name")
@island_option
@json_option
def delete(name: str, island: str | None, as_json: bool) -> None:
    """Delete an account. Its usage stays on record, and its requests go on."""
    with ccs.Client(island) as client:
        client.access.delete_account(name)
    return print_json({"deleted": name}) if as_json else say(f"Deleted the account {name}.")


def account_table(accounts: Sequence["Account"], *, with_members: bool = True) -> None:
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


def _balance(budget: "Budget") -> str:
    if budget.limit_hours is None:
        return f"{_figure(budget.used_hours)} used" if budget.used_hours else ""
    left = max(budget.limit_hours - budget.used_hours - budget.committed_hours, 0)
    text = f"{_figure(left)} of {_figure(budget.limit_hours)} left"
    if budget.committed_hours:
        text += f", {_figure(budget.committed_hours)} committed"
    return text if left else Styled(text, fg="red")


def _figure(hours: float) -> str:
    return f"{hours:,.{0 if hours >= 1000 else 2}f}".removesuffix(".00")
