"""Builds the submit that runs a finished job or array again."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from ccs.managers.access.streams import command_of
from ccs.model.errors import Refused
from ccs.model.hosts import fold_hosts
from ccs.model.output import output_label
from ccs.model.states import State
from ccs.model.terms import Kind, Terms
from ccs.rpc.convert import terms_to_proto
from ccs.rpc.v1 import island_pb2 as pb
from ccs.store.reader import UNFINISHED, Reader
from ccs.store.retries import first_submission, newest_runs
from ccs.store.rows import Row, terms_from_json
from ccs.store.survivors import may_live_on


class Retry(NamedTuple):
    submit: pb.SubmitRequest
    first_submission: int
    earlier_label: str
    """The label of the previous run's output files."""


def retry_of(store: Reader, id: int, only_failed: bool) -> Retry:
    rows = _jobs_of(store, id)
    is_array = rows[0].id != id
    if not all(State(row.state).is_final for row in rows) and not (only_failed and is_array):
        raise Refused(f"{id} has not ended. Wait for it or cancel it, and then retry.")
    newest = newest_runs(store, rows)
    if only_failed:  # Skip jobs that an earlier retry has completed or is still running.
        rows = [row for row, new in zip(rows, newest, strict=True) if _has_failed(new)]
        if not rows:
            raise Refused(
                f"Nothing of {id} has failed, counting its retries. "
                "Leave out --failed to run it again."
            )
        newest = list(filter(_has_failed, newest))
    ended = [row for row in {*rows, *newest} if State(row.state).is_final]
    if silent := may_live_on(store, ended, int(time.time())):
        hosts = fold_hosts(sorted(silent))
        raise Refused(
            f"{id} may still run on {hosts}, from which nothing is heard. Retry when that is back, "
            "or when an operator has found it dead and drained it. If two copies do no "
            "harm, submit the job anew."
        )
    terms = terms_from_json(rows[0].terms)
    if terms.kind is Kind.RESERVATION:
        raise Refused(f"{id} is a reservation. Make a new one with `ccs reserve`.")
    terms = _terms_anew(store, id, terms, has_run=any(row.attempt for row in rows))
    submit = pb.SubmitRequest(terms=terms_to_proto(terms), command=command_of(rows[0], store))
    submit.command.attached = False  # No client is attached to a retry.
    submit.command.ClearField("terminal")
    if rows[0].array_id:
        submit.array.indices.extend(row.array_index for row in rows)
        if rows[0].array_at_once:
            submit.array.at_once = rows[0].array_at_once
    label = output_label(newest[0].array_id or newest[0].id, command_of(newest[0], store).nonce)
    return Retry(submit, first_submission(store, rows[0]), label)


def _terms_anew(store: Reader, id: int, terms: Terms, has_run: bool) -> Terms:
    """Return the retry's terms, which drop any promise but keep the earliest start."""
    reservation = store.request(terms.inside) if terms.inside else None
    earliest = terms.at or terms.not_before or 0
    return replace(
        terms,
        at=None,
        not_before=earliest if earliest > time.time() else None,
        tentative=None,
        deadline=None,
        spare_nodes=0,
        spare_time=None,
        after=frozenset(it for each in terms.after for it in _needed(store, id, each, has_run)),
        after_any=frozenset(
            it for each in terms.after_any for it in _ids_to_await(store, _newest(store, each))
        ),
        inside=terms.inside if reservation and reservation.state in UNFINISHED else None,
    )


def _needed(store: Reader, id: int, parent: int, has_run: bool) -> Iterator[int]:
    """Return the ids that must complete in place of `parent`, which may have been retried."""
    runs = _newest(store, parent)
    if not (runs or has_run):
        raise Refused(
            f"{id} needs {parent} to complete, whose record is gone. Submit the job anew."
        )
    if failed := next(filter(_has_failed, runs), None):
        name = failed.id if failed.array_id is None else f"{failed.array_id}_{failed.array_index}"
        command = f"ccs retry {parent} --failed" if len(runs) > 1 else f"ccs retry {name}"
        raise Refused(
            f"{id} needs {parent} to complete, and {name} has ended as {failed.state}. "
            f"Run `{command}` first."
        )
    return _ids_to_await(store, runs)


def _ids_to_await(store: Reader, runs: list[Row]) -> Iterator[int]:
    """Yield ids to wait for. A whole array is named by its id, since parents are limited."""
    arrays: dict[int, list[Row]] = {}
    for row in runs:
        if row.array_id is None:
            yield row.id
        else:
            arrays.setdefault(row.array_id, []).append(row)
    for array_id, elements in arrays.items():
        if len(elements) == len(store.elements(array_id)):
            yield array_id
        else:
            yield from (row.id for row in elements if row.state in UNFINISHED)


def _newest(store: Reader, id: int) -> list[Row]:
    rows = _jobs_of(store, id)
    return newest_runs(store, rows) if rows else []


def _jobs_of(store: Reader, id: int) -> Sequence[Row]:
    single = store.request(id)
    return [single] if single else store.elements(id)


def _has_failed(row: Row) -> bool:
    return State(row.state).is_final and row.state != State.COMPLETED
