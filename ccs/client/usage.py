"""Who has used how much, added up from records."""

from collections.abc import Sequence
from datetime import datetime

from ccs.client.results import Record, Total, Usage
from ccs.model.states import State
from ccs.model.terms import Kind
from ccs.model.time import HOUR


def add_up(records: Sequence[Record], now: datetime) -> Usage:
    groups: dict[tuple[str, str], list[Record]] = {}
    for record in records:
        if (record.attempt or record.agreement) and not record.maintenance:
            groups.setdefault((record.user, record.account or ""), []).append(record)
    return Usage(
        totals=tuple(_total(groups[key], now) for key in sorted(groups)),
        agreements=tuple(record for record in records if record.agreement),
    )


def _total(records: list[Record], now: datetime) -> Total:
    # A reservation is charged in full, so the jobs inside it are not.
    charged = [(record, _running_for(record, now)) for record in records if not record.inside]
    started = [record.kind for record in records if record.attempt]
    outcomes = [record.agreement.met for record in records if record.agreement]
    return Total(
        user=records[0].user,
        account=records[0].account,
        jobs=started.count(Kind.JOB),
        reservations=started.count(Kind.RESERVATION),
        cpu_hours=sum(each.cpu_seconds + each.cpus * since for each, since in charged) / HOUR,
        gpu_hours=sum(each.gpu_seconds + each.gpus * since for each, since in charged) / HOUR,
        met=outcomes.count(True),
        violated=outcomes.count(False),
    )


def _running_for(record: Record, now: datetime) -> int:
    """The seconds of its present attempt, which its own totals do not have yet."""
    if record.state not in (State.RUNNING, State.TENTATIVE) or record.start is None:
        return 0
    return max(0, int((now - record.start).total_seconds()))
