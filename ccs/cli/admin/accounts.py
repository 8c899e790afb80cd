"""The commands of `ccs admin account`."""

import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from typing import Any

import click

import ccs
from ccs.cli.common.options import Parsed, pass_client
from ccs.cli.common.output import Styled, notice, print_json, print_result, say, table
from ccs.display import accounts as words
from ccs.model.errors import InvalidInput
from ccs.model.machine import LIMIT_KEYS, TIME_LIMITS
from ccs.model.notation import listing, parse_duration, quoted


def _hours(text: str) -> float:
    try:
        return math.inf if text == "none" else float(text)
    except ValueError:
        raise InvalidInput(f"{text!r} is not a number of hours, such as 5000, or none.") from None


def _number(text: str, what: str) -> int:
    if not (text.isascii() and text.isdecimal() and len(text) < 20):
        raise InvalidInput(f"{quoted(text)} is not {what}.")
    return int(text)


def _shares(text: str) -> int | str:
    return text if text == "parent" else _number(text, "a number of shares, such as 10, or parent")


def _member_shares(text: str) -> dict[str, int | str]:
    return {user: _shares(value) for user, value in _pairs(text, "ada=10")}


def _limits(text: str) -> dict[str, int | None]:
    limits: dict[str, int | None] = {}
    for key, value in _pairs(text, "max_cpus=64"):
        if key not in LIMIT_KEYS:
            raise InvalidInput(f"{quoted(key)} is no limit. There are {listing(LIMIT_KEYS, 30)}.")
        if value == "none":
            limits[key] = None
        elif key in TIME_LIMITS:
            limits[key] = parse_duration(value)
        else:
            limits[key] = _number(value, "a whole number, or none")
    return limits


def _member_limits(text: str) -> tuple[str, dict[str, int | None]]:
    user, colon, limits = text.partition(":")
    return (user, _limits(limits)) if colon and user else ("*", _limits(text))


def _pairs(text: str, example: str) -> Iterator[tuple[str, str]]:
    for key, equals, value in (each.strip().partition("=") for each in text.split(",")):
        if not (key and equals):
            raise InvalidInput(f"{quoted(text)} is not of the form {example}.")
        yield key, value


_HOURS = Parsed("hours", _hours)


@click.group()
def account() -> None:
    """Keep the tree of accounts: who may charge work to each, and how much.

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
@click.option("--parent", metavar="ACCOUNT", help="The account that it lies in, or none.")
@click.option("--shares", type=Parsed("n", _shares), help="Among its siblings, or parent.")
@click.option(
    "--member-shares", multiple=True, type=Parsed("user=n", _member_shares), help="Default: 1 each."
)
@click.option(
    "--limit", multiple=True, type=Parsed("key=value", _limits), help="On all its work together."
)
@click.option(
    "--member-limit",
    multiple=True,
    type=Parsed("[user:]key=value", _member_limits),
    help="On each user's work in it, or on one's.",
)
@pass_client
def set_(client: "ccs.Client", as_json: bool, **changes: Any) -> None:
    """Make an account, or change it. What you leave out stays as it is.

    Budgets and limits count the accounts below it too. Limits have the keys of the config's
    [[limits]], and the value none lifts one.

    \b
    Examples:
      ccs admin account set physics --add ada,@physics --cpu-hours 50000 --period quarter
      ccs admin account set physics --default-for ada --gpu-hours none
      ccs admin account set physics --parent science --shares 30 --member-shares ada=2
      ccs admin account set science --limit max_gpus=16 --member-limit max_time=2d
    """
    changes["parent"] = "" if changes["parent"] == "none" else changes["parent"]
    changes["member_shares"] = dict(ChainMap(*reversed(changes["member_shares"])))
    changes["limits"] = dict(ChainMap(*reversed(changes.pop("limit"))))
    changes["member_limits"] = {}
    for user, limits in changes.pop("member_limit"):
        changes["member_limits"].setdefault(user, {}).update(limits)
    changed = client.access.set_account(**changes)
    if as_json:
        return print_json(changed)
    account_table([changed])
    for note in changed.notes:
        say(note)
    return None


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
    """Delete an account. The accounts in it move to its parent, and its requests go on."""
    notes = client.access.delete_account(name)
    text = " ".join([f"Deleted the account {name}.", *notes])
    print_result({"deleted": name, "notes": notes}, text, as_json)


def account_table(accounts: Sequence["ccs.Account"], *, with_members: bool = True) -> None:
    has_shares = any(it.shares != 1 for it in accounts)
    table(
        ("ACCOUNT", "PARENT", "SHARES", "CPU-HOURS", "GPU-HOURS", "PERIOD", "LIMITS", "MEMBERS"),
        (
            (
                it.name,
                it.parent or "",
                str(it.shares) if has_shares else "",
                _balance(it.cpu),
                _balance(it.gpu),
                "" if it.period == "ever" else it.period,
                _all_limits(it),
                _members(it) if with_members else "",
            )
            for it in accounts
        ),
    )


def _all_limits(account: "ccs.Account") -> str:
    of_members = (
        f"{'each' if user == '*' else user}: {words.limits(limits)}"
        for user, limits in account.member_limits.items()
    )
    return "; ".join(filter(None, [words.limits(account.limits), *of_members]))


def _members(account: "ccs.Account") -> str:
    shares = account.member_shares
    names = sorted({*account.members, *shares})
    return ", ".join(f"{name}={shares[name]}" if name in shares else name for name in names)


def _balance(budget: "ccs.Budget") -> str:
    if budget.limit_hours is None:
        return f"{words.hours(budget.used_hours)} used" if budget.used_hours else ""
    text = f"{words.hours(budget.left_hours or 0)} of {words.hours(budget.limit_hours)} left"
    if budget.committed_hours:
        text += f", {words.hours(budget.committed_hours)} committed"
    return text if budget.left_hours else Styled(text, fg="red")
