"""The submit that runs a finished job or array again."""

import time
from dataclasses import replace

from ccs.managers.access.streams import command_of
from ccs.model.errors import Refused
from ccs.model.hosts import fold_hosts
from ccs.model.states import State
from ccs.model.terms import Kind
from ccs.rpc.convert import terms_to_proto
from ccs.rpc.v1 import island_pb2 as pb
from ccs.store.reader import UNFINISHED, Reader
from ccs.store.rows import terms_from_json
from ccs.store.survivors import may_live_on


def submit_again(store: Reader, id: int, only_failed: bool) -> pb.SubmitRequest:
    single = store.request(id)
    rows = [single] if single else store.elements(id)
    if not all(State(row.state).is_final for row in rows) and not (only_failed and not single):
        raise Refused(f"{id} has not ended. Wait for it or cancel it, and then retry.")
    if only_failed:
        rows = [r for r in rows if State(r.state).is_final and r.state != State.COMPLETED]
    if not rows:
        raise Refused(f"Nothing of {id} has failed. Leave out --failed to run it again.")
    if silent := may_live_on(store, rows, int(time.time())):
        hosts = fold_hosts(sorted(silent))
        raise Refused(
            f"{id} may still run on {hosts}, from which nothing is heard. Retry when that is back, "
            "or when an operator has found it dead and drained it. If two copies do no "
            "harm, submit the job anew."
        )
    terms = terms_from_json(rows[0].terms)
    if terms.kind is Kind.RESERVATION:
        raise Refused(f"{id} is a reservation. Make a new one with `ccs reserve`.")
    reservation = store.request(terms.inside) if terms.inside else None
    terms = replace(
        terms,
        at=None,
        not_before=None,
        tentative=None,
        deadline=None,
        spare_nodes=0,
        spare_time=None,
        after=frozenset(),
        after_any=frozenset(),
        inside=terms.inside if reservation and reservation.state in UNFINISHED else None,
    )
    submit = pb.SubmitRequest(terms=terms_to_proto(terms), command=command_of(rows[0], store))
    submit.command.attached = False  # Nobody is there to feed it.
    submit.command.ClearField("terminal")
    if rows[0].array_id:
        submit.array.indices.extend(row.array_index for row in rows)
        if rows[0].array_at_once:
            submit.array.at_once = rows[0].array_at_once
    return submit
