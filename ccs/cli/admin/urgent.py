"""The command `ccs admin urgent`."""

import click

import ccs
from ccs.cli.common.confirm_losses import agree_to, yes_option
from ccs.cli.common.options import ID, pass_client
from ccs.cli.common.output import notice, print_result
from ccs.client.results import Loss
from ccs.display import wording


@click.command()
@click.argument("id", type=ID)
@yes_option
@pass_client
def urgent(client: "ccs.Client", id: str, yes: bool, as_json: bool) -> None:
    """Start a waiting job now, whoever has to make way.

    It first shows whose running work and promises that costs, and asks. If anybody else would lose
    by the time that you answer, nothing is done.

    \b
    Examples:
      ccs admin urgent 12
    """
    losses: list[Loss] = []

    def foresee() -> list[Loss]:
        losses[:] = client.expedite_losses(id)
        return losses

    if not agree_to(foresee, f"Make {id} urgent?", yes=yes, as_json=as_json, scripts_need_yes=True):
        notice("Nobody loses.")
    record = client.expedite(id, losses)
    print_result(wording.as_document(record), wording.standing(record), as_json)
