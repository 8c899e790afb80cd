"""An island's own history: the records of `ccs ls --all --json`."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ccs.model.errors import InvalidInput
from ccs.model.states import State
from ccs.simulator.logs import fields
from ccs.simulator.logs.source import Lines, Source
from ccs.simulator.workload import Job, Remarks

_LIST = re.compile(r"\s*\[\s*(?:\{|\]|$)")

Record = Mapping[str, Any]


def recognises(line: str) -> bool:
    return bool(_LIST.match(line))


def read(lines: Lines, source: Source) -> Iterator[Job]:
    numbers, texts = zip(*lines, strict=True)
    try:
        records = json.loads("\n".join(texts))
    except json.JSONDecodeError as error:
        raise InvalidInput(
            f"{source.path}, line {numbers[error.lineno - 1]}: {error.msg}. "
            "Save the history again, as one file, with `ccs ls --all --json`."
        ) from error
    except (ValueError, RecursionError):
        raise InvalidInput(f"{source.path} is not the output of `ccs ls --all --json`.") from None
    return jobs_of(records, source.remarks)


def jobs_of(records: Iterable[Record], remarks: Remarks) -> Iterator[Job]:
    for position, record in enumerate(records, 1):
        try:
            job = _job(record, remarks)
        except (KeyError, TypeError, ValueError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise InvalidInput(
                f"Record {position} is not one of `ccs ls --all --json`: {fault}."
            ) from error
        if job:
            yield job


def _job(record: Record, remarks: Remarks) -> Job | None:
    job_id = str(record["id"])
    if not State(record["state"]).is_final:
        remarks.skip(job_id, "it had not ended")
        return None
    if record["start"] is None:
        remarks.skip(job_id, "it never started")
        return None
    if record.get("inside"):
        remarks.skip(job_id, "it ran in a reservation, which is replayed in its place")
        return None
    submit, start, end = (fields.instant(str(record[key])) for key in ("submitted", "start", "end"))
    if earliest := record.get("at") or record.get("not_before"):
        remarks.alter(job_id, "it asked for a later start, and is now submitted then")
        submit = max(submit, fields.instant(str(earliest)))
    if start == end:
        remarks.alter(job_id, "it ran for less than a second, and now takes one")
    return Job(
        id=job_id,
        user=str(record["user"]),
        partition=str(record.get("partition") or ""),
        submit=submit,
        run=max(end - start, 1),
        estimate=_number(record, "time_limit"),
        cpus=_number(record, "cpus"),
        nodes=_number(record, "node_count"),
        memory_mib=_number(record, "memory_mib"),
        gpus=_number(record, "gpus"),
        logged_wait=start - submit,
        account=str(record.get("account") or ""),
        qos=str(record.get("qos") or ""),
    )


def _number(record: Record, key: str) -> int:
    return fields.number(str(record.get(key) or 0))
