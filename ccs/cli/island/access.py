"""The commands `ccs whoami` and `ccs token`."""

import contextlib
import os
import shlex
import stat
import sys
from dataclasses import asdict
from typing import Any

import click

import ccs
from ccs.cli.admin.accounts import account_table
from ccs.cli.common.options import DURATION, pass_client
from ccs.cli.common.output import notice, print_json, say, table
from ccs.config.client import Entry, as_toml
from ccs.display import wording


@click.command()
@pass_client
def whoami(client: "ccs.Client", as_json: bool) -> None:
    """Say whom the island takes you for, what you may do, and what is left of your budgets.

    \b
    Examples:
      ccs whoami
      ccs whoami --island lab --json
    """
    me = client.access.whoami()
    accounts = [it for it in client.access.accounts() if it.name in me.accounts]
    if as_json:
        return print_json(asdict(me) | {"accounts": accounts})
    say(f"{me.user}, {me.role} of {me.island}, known by {me.via}.")
    say(f"  Scopes: {', '.join(me.scopes)}")
    if accounts:
        say(f"  Default account: {me.default_account}")
        say()
        account_table(accounts, with_members=False)
    return None


@click.group()
def token() -> None:
    """Make and revoke tokens, with which programs and other machines act as you.

    \b
    Examples:
      ccs token create laptop --config
      ccs token ls
      ccs token revoke 3
    """


@token.command()
@click.argument("name")
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    metavar="SCOPES",
    help="Of read, submit, tokens, operate, admin and delegate. Default: read,submit.",
)
@click.option("--lifetime", type=DURATION, help="Default: 30d. At most 366d.")
@click.option("-u", "--user", metavar="NAME", help="For administrators: whom it stands for.")
@click.option(
    "--for",
    "acts_for",
    multiple=True,
    metavar="USERS",
    help="With delegate: the users and @groups that it may act for.",
)
@click.option("--env", "as_env", is_flag=True, help="Print shell lines that set up a client.")
@click.option("--config", "as_config", is_flag=True, help="Print a client config.")
@pass_client
def create(
    client: "ccs.Client", as_env: bool, as_config: bool, as_json: bool, **token: Any
) -> None:
    """Make a token, and print its secret this once.

    \b
    Examples:
      ccs token create dashboard --scope read --lifetime 90d
      ccs token create laptop --config
      ccs token create portal --scope delegate,submit --for @students --env
    """
    if as_env + as_config + as_json > 1:
        raise click.UsageError("Give only one of --env, --config and --json.")
    made = client.access.create_token(**token)
    island = client.island().name
    _keep_stdout_private()
    if as_json:
        return print_json(made)
    found = made.environment
    if as_env:
        print(*(f"export {key}={shlex.quote(value)}" for key, value in found.items()), sep="\n")
    elif as_config:
        addresses = found["CCS_SERVER"].split(",") if "CCS_SERVER" in found else [found["CCS_HOME"]]
        entry = Entry(tuple(addresses), found.get("CCS_CA"), token=made.secret)
        print(as_toml({island: entry}, default=island), end="")
    else:
        say(made.secret)
    return notice(
        f"Token {made.id} stands for {made.user} ({', '.join(made.scopes)}) until "
        f"{wording.clock(made.expires)}. Keep it secret; it is not shown again."
    )


@token.command()
@click.option("-a", "--all", "all_users", is_flag=True, help="For administrators: everybody's.")
@pass_client
def ls(client: "ccs.Client", all_users: bool, as_json: bool) -> None:
    """List the tokens that are valid."""
    tokens = client.access.tokens(all_users=all_users)
    if as_json:
        secrets = ("secret", "environment")
        print_json([{k: v for k, v in asdict(it).items() if k not in secrets} for it in tokens])
    elif tokens:
        table(("ID", "NAME", "USER", "SCOPES", "FOR", "EXPIRES"), map(_token_row, tokens))
    else:
        notice("No tokens. `ccs token create NAME` makes one.")


@token.command()
@click.argument("ids", type=int, nargs=-1, required=True, metavar="ID...")
@pass_client
def revoke(client: "ccs.Client", ids: tuple[int, ...], as_json: bool) -> None:
    """End tokens, those that were made with them, and their open streams."""
    for id in ids:
        client.access.revoke_token(id)
        if not as_json:
            say(f"Revoked token {id}.")
    if as_json:
        print_json({"revoked": ids})


def _token_row(it: "ccs.Token") -> tuple[str, ...]:
    lists = ",".join(it.scopes), ",".join(it.acts_for)
    return str(it.id), it.name, it.user, *lists, wording.when(it.expires)


def _keep_stdout_private() -> None:
    """Make a redirected stdout private, since the usual umask lets all users read the file."""
    with contextlib.suppress(OSError, ValueError):
        mode = os.fstat(descriptor := sys.stdout.fileno()).st_mode
        if stat.S_ISREG(mode) and os.chmod in os.supports_fd:
            os.chmod(descriptor, mode & 0o700)
