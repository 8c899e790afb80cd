"""The command `ccs admin audit`."""

from datetime import datetime

import click

import ccs
from ccs.cli.common.options import pass_client
from ccs.cli.common.output import Styled, notice, print_json, say
from ccs.cli.common.past_times import PAST
from ccs.display import wording

_DEFAULT_LAST = 50


@click.command()
@click.option("--since", type=PAST, help="A time, or how long ago.")
@click.option("-u", "--user", metavar="NAME", help="Only what this user did.")
@click.option(
    "--last",
    type=click.IntRange(min=1),
    metavar="N",
    help=f"Only so many. Without --since: {_DEFAULT_LAST}.",
)
@pass_client
def audit(
    client: "ccs.Client", since: datetime | None, user: str | None, last: int | None, as_json: bool
) -> None:
    """List what operators and administrators have done, and who has made or revoked tokens.

    \b
    Examples:
      ccs admin audit
      ccs admin audit --since 7d --user ada --json
    """
    last = last or (None if since else _DEFAULT_LAST)
    entries = client.access.audit(since=since, user=user, last=last)
    if as_json:
        return print_json(entries)
    if not entries:
        return notice("No entries.")
    for it in entries:  # A table would cut the details short.
        failure = "" if it.outcome == "done" else f"  {it.outcome or 'It was cut off.'}"
        say(
            Styled(f"{it.time.astimezone():%Y-%m-%d %H:%M:%S}  ", dim=True),
            f"{it.user}  ",
            Styled(it.action, bold=True),
            f"  {wording.with_local_times(it.details)}",
            Styled(f"  ({it.via})", dim=True),
            Styled(failure, fg="red"),
        )
    return None
