"""One campaign inside a transaction: its counts, its pilots, and the turns of its state."""

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from sqlalchemy import Connection, delete, insert, select, update

from ccs.campaigns.service import tables
from ccs.campaigns.service.flow import Flow
from ccs.client.campaigns.service import FINAL
from ccs.model.errors import NotFound
from ccs.rpc.v1 import campaign_pb2 as pb

T = TypeVar("T")

_NUMBERS = 2**32
_IDS_AT_ONCE = 500


class Ledger:
    """It stays in memory between transactions, and must be dropped if one fails."""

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
        self.flow = Flow(pb.Definition.FromString(row.definition), self.campaign.user)
        stored = db.scalars(select(tables.pilots.c.pilot).where(tables.pilots.c.campaign == id))
        self.pilots = {pilot.number: pilot for pilot in map(pb.Pilot.FromString, stored)}
        self.heard: dict[int, float] = {}
        """When each running pilot last called. After a restart, all get a whole lease."""
        self.drivers: dict[int, tuple[float, float]] = {}
        """By launcher: when its youngest driver began, and when that last called."""
        self.is_erased = False
        self._changed_pilots: set[int] = set()

    def id_of(self, number: int) -> int:
        """Of a task or a pilot. Those of one campaign lie side by side in an index."""
        return self.campaign.id * _NUMBERS + min(max(number, 0), _NUMBERS - 1)

    def number_of(self, id: int) -> int:
        return id % _NUMBERS

    def campaign_of(self, id: int) -> int:
        return id // _NUMBERS

    @property
    def ids(self) -> tuple[int, int]:
        return self.id_of(0), self.id_of(_NUMBERS)

    @property
    def is_active(self) -> bool:
        """Whether the service has anything to do for it."""
        campaign = self.campaign
        return campaign.state not in FINAL or bool(self.pilots) or campaign.owes_mail

    def put(self, pilot: pb.Pilot) -> None:
        """Note a change of a pilot, or a new one."""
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
        steps = self.campaign.steps
        is_open = self.campaign.state in (pb.CAMPAIGN_STATE_RUNNING, pb.CAMPAIGN_STATE_PAUSED)
        if is_open and not any(step.free or step.running for step in steps):
            failed = any(step.failed for step in steps)
            self.end(pb.CAMPAIGN_STATE_FAILED if failed else pb.CAMPAIGN_STATE_DONE)

    def save(self) -> bool:
        """True if anything has changed."""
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


def batches(items: Iterable[T]) -> Iterator[Sequence[T]]:
    """Of a size that every database takes in an IN."""
    items = list(items)
    return (items[at : at + _IDS_AT_ONCE] for at in range(0, len(items), _IDS_AT_ONCE))
