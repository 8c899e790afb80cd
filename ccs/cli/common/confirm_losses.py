"""Names who would lose what by a change, and on a terminal asks before it is made."""

from collections.abc import Callable, Sequence

import click

from ccs.cli.common.counteroffer import ask, is_attended
from ccs.cli.common.output import notice
from ccs.client.results import Loss, Record
from ccs.display import wording
from ccs.model.errors import Refused
from ccs.model.notation import count

yes_option = click.option("-y", "--yes", is_flag=True, help="Do not ask, whoever loses.")


def agree_to(
    foresee: Callable[[], Sequence[Loss]],
    question: str,
    *,
    yes: bool,
    as_json: bool,
    scripts_need_yes: bool = False,
) -> bool:
    """Return whether anybody loses, or raise Refused.

    The plan moves on while the user reads, so an answer holds only if no other loss has appeared.
    """
    agreed: set[tuple[int, str]] = set()
    while not (found := {(it.record.id, it.what): it for it in foresee()}).keys() <= agreed:
        losers = count(len({id for id, _ in found}), "request")
        notice(f"{'The plan has changed. Now ' if agreed else ''}{losers} would lose:")
        for loss in found.values():
            notice(f"  {wording.loss(loss)}")
        asks = not as_json and is_attended()
        if yes or not (asks or scripts_need_yes):
            return True
        if not (asks and ask(f"{question} [y/N]") in ("y", "yes")):
            raise Refused(f"Nothing was done, as {losers} would lose. --yes does it all the same.")
        agreed = set(found)
    return bool(found)


def report_promises(before: Sequence[Record], after: Sequence[Record]) -> None:
    """Report the promises that new terms have cost. A new --at is the user's own choice."""
    promises = {record.id: record.promised_start for record in before}
    for record in after:
        old, new = promises.get(record.id), record.promised_start
        if old and not (record.at or record.state.is_final) and (new is None or new > old):
            promise = wording.clock(old, exact=True)
            notice(f"{wording.title(record)} gave up its promise to start by {promise}.")
