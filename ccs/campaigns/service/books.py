"""The store, as ledgers that are opened one transaction at a time."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from sqlalchemy import select

from ccs.campaigns.service import changes
from ccs.campaigns.service.ledger import Ledger
from ccs.campaigns.service.tables import campaigns, tasks
from ccs.model.errors import Denied
from ccs.rpc.v1 import campaign_pb2 as pb
from ccs.store.database import Database

_PAGE = 1_000
_PAGE_BYTES = 2 * 1024 * 1024
_CAMPAIGNS_PER_PAGE = 100


class Books:
    """For one thread. `on_change` gets a campaign's id after each commit that changed it."""

    def __init__(
        self,
        database: Database,
        on_change: Callable[[int], object] = int,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._database, self._on_change, self._clock = database, on_change, clock
        self._ledgers: dict[int, Ledger] = {}

    def create(self, request: pb.CreateCampaignRequest, user: str) -> int:
        with self._database.writing() as db:
            return changes.create(db, request, user, self._clock())

    @contextmanager
    def open(self, id: int, user: str | None = None) -> Iterator[Ledger]:
        """With `user`, only if it is that user's."""
        with self._database.writing() as db:
            ledger = self._ledgers.get(id) or Ledger(db, id)
            if user not in (None, ledger.campaign.user):
                raise Denied(f"Campaign {id} is not yours.")
            self._ledgers.pop(id, None)  # Until what it says is committed.
            ledger.db, ledger.now = db, self._clock()
            yield ledger
            has_changed = ledger.is_erased or ledger.save()
        if ledger.is_active and not ledger.is_erased:
            self._ledgers[id] = ledger
        if has_changed:
            self._on_change(id)

    def active(self) -> list[int]:
        return [
            row.id for row in self._database.rows(select(campaigns.c.id).where(campaigns.c.active))
        ]

    def ids(self, request: pb.ListCampaignsRequest, user: str | None) -> list[int]:
        query = select(campaigns.c.id).where(campaigns.c.id > request.after)
        query = query if user is None else query.where(campaigns.c.user == user)
        query = query if request.include_finished else query.where(campaigns.c.active)
        rows = self._database.rows(query.order_by(campaigns.c.id).limit(_CAMPAIGNS_PER_PAGE))
        return [row.id for row in rows]


def list_tasks(ledger: Ledger, request: pb.ListTasksRequest) -> list[pb.Task]:
    query = select(tasks.c.id, tasks.c.state, tasks.c.rank, tasks.c.spec, tasks.c.history).where(
        tasks.c.id > ledger.id_of(request.after), tasks.c.id <= ledger.ids[1]
    )
    if request.HasField("state"):
        query = query.where(tasks.c.state == request.state)
    if request.HasField("step"):
        query = query.where(tasks.c.lane == ledger.id_of(changes.step_named(ledger, request.step)))
    found, size = [], 0
    with ledger.db.execute(query.order_by(tasks.c.id).limit(_PAGE)) as rows:
        for id, state, rank, spec, history in rows:
            found.append(task := pb.Task(number=ledger.number_of(id), state=state, priority=-rank))
            task.spec.ParseFromString(spec)
            task.history.ParseFromString(history or b"")
            if (size := size + len(spec) + len(history or b"")) > _PAGE_BYTES:
                break
    return found
