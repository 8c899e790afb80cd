"""Who has used how much, added up from records."""

from collections.abc import Sequence

from ccs.client.results import Record, Total, Usage
from ccs.model.terms import Kind
from ccs.model.time import HOUR


def add_up(records: Sequence[Record]) -> Usage:
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        if (record.attempt or record.agreement) and not record.maintenance:
            groups.setdefault((record.user, record.account or ""), []).append(record)
    return Usage(
        totals=tuple(_total(groups[key]) for key in sorted(groups)),
        agreements=tuple(record for record in records if record.agreement),
    )


def _total(records: list[Record]) -> Total:
    # A reservation is charged in full, so the jobs inside it are not. Background jobs are free,
    # as in fair share: what they borrow may be charged to a reservation already.
    charged = [record for record in records if not (record.inside or record.background)]
    started = [record.kind for record in records if record.attempt]
    outcomes = [record.agreement.met for record in records if record.agreement]
    return Total(
        user=records[0].user,
        account=records[0].account,
        jobs=started.count(Kind.JOB),
        reservations=started.count(Kind.RESERVATION),
        cpu_hours=sum(each.cpu_seconds for each in charged) / HOUR,
        gpu_hours=sum(each.gpu_seconds for each in charged) / HOUR,
        met=outcomes.count(True),
        violated=outcomes.count(False),
    )
