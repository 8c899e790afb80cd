"""One campaign inside a transaction: its counts, its pilots, and its state transitions."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from sqlalchemy import Connection, delete, func, insert, select, update

from ccs.campaigns.service import tables
from ccs.campaigns.service.step_graph import StepGraph
from ccs.campaigns.service.tables import tasks
from ccs.client.campaigns.service import FINAL
from ccs.model.errors import NotFound
from ccs.rpc.v1 import campaign_pb2 as pb

T = TypeVar("T")

_NUMBERS = 2**32
_IDS_AT_ONCE = 500


class OpenCampaign:
    """A campaign stays cached between transactions, and must be dropped if a transaction fails."""

    def __init__(self, db: Connection, id: int) -> None:
        self.db = db
        self.now = 0.0
        rows = select(tables.campaigns.c.status, tables.definitions.c.definition).where(
            tables.campaigns.c.id == id, tables.definitions.c.campaign == tables.campaigns.c.id
        )
        if not 0 < id < 2**31 or (row := db.execute(rows).first()) is None:
            raise NotFound(f"There is no campaign {id}. `ccs campaign ls --all` lists yours.")
        self._saved = row.status
        self.campaign = pb.Campaign.FromString(row.status)
        self.flow = StepGraph(pb.Definition.FromString(row.definition), self.campaign.user)
        stored = db.scalars(select(tables.pilots.c.pilot).where(tables.pilots.c.campaign == id))
        self.pilots = {pilot.number: pilot for pilot in map(pb.Pilot.FromString, stored)}
        self.heard: dict[int, float] = {}
        """When each running pilot last called. After a restart, every pilot gets a whole lease."""
        self.drivers: dict[int, tuple[float, float]] = {}
        """For each launcher, when its newest driver began, and when that driver last called."""
        self.is_erased = False
        self._changed_pilots: set[int] = set()

    def id_of(self, number: int) -> int:
        """Return the row id of a task, pilot or step. A campaign's ids are adjacent in an index."""
        return self.campaign.id * _NUMBERS + min(max(number, 0), _NUMBERS - 1)

    @property
    def ids(self) -> tuple[int, int]:
        return self.id_of(0), self.id_of(_NUMBERS)

    @property
    def is_active(self) -> bool:
        """Whether the service still has work to do for this campaign."""
        campaign = self.campaign
        return campaign.state not in FINAL or bool(self.pilots) or campaign.owes_mail

    @property
    def has_work(self) -> bool:
        return any(step.free or step.running for step in self.campaign.steps)

    def put(self, pilot: pb.Pilot) -> None:
        """Record a new or changed pilot."""
        if not pilot.number:
            pilot.number = self.campaign.last_pilot = self.campaign.last_pilot + 1
        self.pilots[pilot.number] = pilot
        self._changed_pilots.add(pilot.number)
        if pilot.state != pb.PILOT_STATE_RUNNING:
            self.heard.pop(pilot.number, None)
        if pilot.state == pb.PILOT_STATE_ENDED:
            del self.pilots[pilot.number]

    def end(self, state: "pb.CampaignState.ValueType", reason: str = "") -> None:
        campaign = self.campaign
        campaign.state, campaign.reason, campaign.ended = state, reason, self.now
        wants_mail = self.flow.definition.HasField("mail")
        campaign.owes_mail = wants_mail and state != pb.CAMPAIGN_STATE_CANCELLED

    def end_if_finished(self) -> None:
        campaign, afterwards = self.campaign, self.campaign.returns_to
        is_open = campaign.state in (pb.CAMPAIGN_STATE_RUNNING, pb.CAMPAIGN_STATE_PAUSED)
        if not is_open or self.has_work:
            return
        self.release_held()
        if not self.has_work:
            failed = any(step.failed for step in campaign.steps)
            self.end(pb.CAMPAIGN_STATE_FAILED if failed else pb.CAMPAIGN_STATE_DONE)
        elif afterwards in FINAL:
            self.end(afterwards)
        else:
            campaign.state = afterwards

    def hold_free(self) -> None:
        """Keep the free tasks out of a retry. A held task is waiting, and has no blockers."""
        self.campaign.returns_to = self.campaign.state
        free = tasks.c.id.between(*self.ids) & tables.IS_FREE
        self.db.execute(update(tasks).where(free).values(state=pb.TASK_STATE_WAITING))
        for step in self.campaign.steps:
            step.waiting, step.free = step.waiting + step.free, 0

    def release_held(self) -> None:
        if not self.campaign.returns_to:
            return
        self.campaign.returns_to, self.campaign.reason = pb.CAMPAIGN_STATE_UNSPECIFIED, ""
        held = tasks.c.id.between(*self.ids) & (tasks.c.state == pb.TASK_STATE_WAITING)
        held &= tasks.c.blockers == 0
        counts = select(tasks.c.lane, func.count()).where(held).group_by(tasks.c.lane)
        for lane, number in self.db.execute(counts).all():
            step = self.campaign.steps[number_of(lane)]
            step.waiting, step.free = step.waiting - number, step.free + number
        self.db.execute(update(tasks).where(held).values(state=pb.TASK_STATE_FREE))

    def save(self) -> bool:
        """Write the changes to the store, and return True if there were any."""
        id, changed, self._changed_pilots = self.campaign.id, self._changed_pilots, set()
        for numbers in batches(sorted(changed)):
            self.db.execute(
                delete(tables.pilots).where(
                    tables.pilots.c.campaign == id, tables.pilots.c.number.in_(numbers)
                )
            )
        if rows := [
            {"campaign": id, "number": number, "pilot": self.pilots[number].SerializeToString()}
            for number in changed & self.pilots.keys()
        ]:
            self.db.execute(insert(tables.pilots), rows)
        status = self.campaign.SerializeToString(deterministic=True)
        if not changed and status == self._saved:
            return False
        self._saved = status
        values = {"status": status, "active": self.is_active}
        self.db.execute(update(tables.campaigns).where(tables.campaigns.c.id == id), values)
        return True


def number_of(id: int) -> int:
    return id % _NUMBERS


def campaign_of(id: int) -> int:
    return id // _NUMBERS


def batches(items: Iterable[T]) -> Iterator[Sequence[T]]:
    """Split `items` into batches that every database accepts in an IN clause."""
    items = list(items)
    return (items[at : at + _IDS_AT_ONCE] for at in range(0, len(items), _IDS_AT_ONCE))
