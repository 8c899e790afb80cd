"""Slurm's `scancel`, which cancels or signals jobs."""

import signal
from collections.abc import Sequence

from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.console import notice
from ccs.compat.slurm.job_filters import chosen, find, only_user
from ccs.model.errors import CcsError, InvalidInput, NotFound, Refused
from ccs.parsing.notation import parse_signal
from ccs.parsing.slurm.getopt import Given, Grammar, read
from ccs.parsing.slurm.options import from_environment, option_variables

_FILTERS = """A,account= n,name|jobname= p,partition= q,qos= R,reservation= t,states|state=
    u,user= w,nodelist= wckey= me"""
_GRAMMAR = Grammar(
    f"{_FILTERS} M,clusters|cluster= Q,quiet s,signal= b,batch f,full",
    quietly="v,verbose H,hurry ctld",
)
_CHOOSING = ("account", "name", "partition", "qos", "reservation", "states", "user", "nodelist")
_VARIABLES = option_variables("SCANCEL", "account name partition qos user wckey", STATE="states")
_MEANT_FOR_ALL = (signal.SIGSTOP, signal.SIGCONT, signal.SIGTERM, signal.SIGINT)


def main(words: Sequence[str]) -> int:
    given, ids = _GRAMMAR.read(words)
    given = from_environment(_GRAMMAR, _VARIABLES) | given
    if not (ids or "me" in given or any(map(given.get, (*_CHOOSING, "wckey")))):
        raise InvalidInput("No job identification provided")
    if step := next((id for id in ids if "." in id), None):
        raise InvalidInput(f"{step} is a step. Signal its srun, or name the whole job.")
    number = read(given, "signal", parse_signal)
    with connect(given) as client:
        if "me" in given or not (ids or given.get("user")):
            me = client.access.whoami()
            # A filter such as --name also matches others' jobs, which only an operator intends.
            if "me" in given or "operate" not in me.scopes:
                given["user"] = me.user
        records = find(client, ids) if ids else client.list(user=only_user(given))
        jobs = [job for job in chosen(client, records, given) if not job.record.state.is_final]
        if number in (None, signal.SIGKILL):
            outcomes = client.withdraw(*(job.record for job in jobs))
            errors = [error for error in outcomes if isinstance(error, CcsError)]
        elif ids and not jobs and "quiet" not in given:
            raise NotFound(ids[0])
        else:
            errors = []
            for job in jobs if ids else (job for job in jobs if not job.is_pending):
                try:
                    client.signal(job.record, number, if_caught=_only_if_caught(given, number))
                except Refused as error:
                    errors.append(error)
    for failure in errors:
        notice(f"error: {failure}")
    return int(bool(errors))


def _only_if_caught(given: Given, number: int) -> bool:
    """Slurm signals either the tasks or the batch shell. We signal whichever has a handler."""
    return "full" not in given and number not in _MEANT_FOR_ALL
