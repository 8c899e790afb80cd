"""Opens campaigns from the store, one transaction at a time."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

from sqlalchemy import select

from ccs.campaigns.service import changes, moved_results
from ccs.campaigns.service.open_campaign import OpenCampaign, number_of
from ccs.campaigns.service.tables import campaigns, tasks
from ccs.model.errors import Denied, NotFound
from ccs.rpc.v1 import campaign_pb2 as pb
from ccs.store.database import Database
from ccs.store.deferred_cancels import DeferredCancels

T = TypeVar("T")

_CANCEL = pb.ChangeCampaignRequest(action=pb.CAMPAIGN_ACTION_CANCEL)
_PAGE = 1_000
_PAGE_BYTES = 2 * 1024 * 1024
_CAMPAIGNS_PER_PAGE = 100


class Transactions:
    """Only one thread may use this. `on_change` gets a campaign's id after each change to it."""

    def __init__(
        self,
        database: Database,
        on_change: Callable[[int], object] = int,
        clock: Callable[[], float] = time.time,
        cancels: DeferredCancels | None = None,
    ) -> None:
        self._cancels = cancels
        self._database, self._on_change, self._clock = database, on_change, clock
        self._open_campaigns: dict[int, OpenCampaign] = {}

    def create(self, request: pb.CreateCampaignRequest, user: str) -> int:
        with self._database.writing() as db:
            return changes.create(db, request, user, self._clock())

    @contextmanager
    def open(self, id: int, user: str | None = None) -> Iterator[OpenCampaign]:
        """Open a campaign, after applying any deferred cancels. A given `user` must own it."""
        if self._cancels and id in self._cancels.pending:
            for each in self._cancels.pending:
                with suppress(NotFound), self._transaction(each, None) as open_campaign:
                    changes.change(open_campaign, _CANCEL)
            self._cancels.clear()
        with self._transaction(id, user) as open_campaign:
            yield open_campaign

    def defer_cancel(
        self, id: int, user: str | None, look: Callable[[OpenCampaign], T]
    ) -> T | None:
        """Save a cancel that the store had no room for. Return None if that fails too."""
        with self._transaction(id, user) as open_campaign:
            seen = look(open_campaign)
        return seen if self._cancels and self._cancels.add({id: user or ""}) else None

    @contextmanager
    def _transaction(self, id: int, user: str | None) -> Iterator[OpenCampaign]:
        with self._database.writing() as db:
            open_campaign = self._open_campaigns.get(id) or OpenCampaign(db, id)
            if user not in (None, open_campaign.campaign.user):
                raise Denied(f"Campaign {id} is not yours.")
            self._open_campaigns.pop(id, None)  # A failed transaction must not leave it cached.
            open_campaign.db, open_campaign.now = db, self._clock()
            yield open_campaign
            has_changed = open_campaign.is_erased or open_campaign.save()
        if open_campaign.is_active and not open_campaign.is_erased:
            self._open_campaigns[id] = open_campaign
        if has_changed:
            self._on_change(id)

    def active(self) -> list[int]:
        query = select(campaigns.c.id).where(campaigns.c.active)
        return [row.id for row in self._database.rows(query)]

    def ids(self, request: pb.ListCampaignsRequest, user: str | None) -> list[int]:
        query = select(campaigns.c.id).where(campaigns.c.id > request.after)
        query = query if user is None else query.where(campaigns.c.user == user)
        query = query if request.include_finished else query.where(campaigns.c.active)
        rows = self._database.rows(query.order_by(campaigns.c.id).limit(_CAMPAIGNS_PER_PAGE))
        return [row.id for row in rows]


def list_tasks(open_campaign: OpenCampaign, request: pb.ListTasksRequest) -> list[pb.Task]:
    query = select(tasks.c.id, tasks.c.state, tasks.c.rank, tasks.c.spec, tasks.c.history).where(
        tasks.c.id > open_campaign.id_of(request.after), tasks.c.id <= open_campaign.ids[1]
    )
    if request.HasField("state"):
        query = query.where(tasks.c.state == request.state)
    if request.HasField("step"):
        step = changes.step_named(open_campaign, request.step)
        query = query.where(tasks.c.lane == open_campaign.id_of(step))
    found, size = [], 0
    with open_campaign.db.execute(query.order_by(tasks.c.id).limit(_PAGE)) as rows:
        for id, state, rank, spec, history in rows:
            found.append(task := pb.Task(number=number_of(id), state=state, priority=-rank))
            task.spec.ParseFromString(spec)
            task.history.ParseFromString(history or b"")
            moved_results.move_inputs(open_campaign, task.spec)
            moved_results.move_outputs(task.history, open_campaign.campaign.moves)
            if (size := size + len(spec) + len(history or b"")) > _PAGE_BYTES:
                break
    return found
