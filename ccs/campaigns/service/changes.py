"""What an owner can do to a campaign."""

from collections.abc import Callable

from sqlalchemy import Connection, delete, func, insert, select, update

from ccs.campaigns.service import checks, crew, tables
from ccs.campaigns.service.graph import Growth
from ccs.campaigns.service.ledger import Ledger, batches
from ccs.campaigns.service.tables import campaigns, counters, tasks
from ccs.client.campaigns.service import FINAL
from ccs.config.values import suggestion
from ccs.model.errors import InvalidInput, NotFound, Refused
from ccs.rpc.v1 import campaign_pb2 as pb

MAX_ACTIVE_PER_USER = 100


def create(db: Connection, request: pb.CreateCampaignRequest, user: str, now: float) -> int:
    definition, key = request.definition, request.idempotency_key or None
    checks.check_definition(definition)
    checks.check_key(request.idempotency_key)
    own = campaigns.c.user == user
    if key and (same := db.scalar(select(campaigns.c.id).where(own, campaigns.c.key == key))):
        return int(same)
    if (db.scalar(select(func.count()).where(own, campaigns.c.active)) or 0) >= MAX_ACTIVE_PER_USER:
        raise Refused(f"You have {MAX_ACTIVE_PER_USER} unfinished campaigns. Wait, or cancel one.")
    db.execute(update(counters).values(value=counters.c.value + 1))
    id: int = db.execute(select(counters.c.value)).scalar_one()
    status = pb.Campaign(
        id=id,
        name=definition.name,
        user=user,
        state=pb.CAMPAIGN_STATE_DRAFT,
        created=now,
        steps=[pb.StepProgress(name=step.name) for step in definition.steps],
        launchers=[pb.LauncherProgress(name=each.name) for each in definition.launchers],
    ).SerializeToString()
    db.execute(insert(campaigns).values(id=id, user=user, key=key, active=True, status=status))
    serialized = definition.SerializeToString()
    db.execute(insert(tables.definitions).values(campaign=id, definition=serialized))
    return id


def add_tasks(ledger: Ledger, request: pb.AddTasksRequest) -> None:
    campaign = ledger.campaign
    if request.first + len(request.tasks) - 1 == campaign.last_task:
        return
    if campaign.state != pb.CAMPAIGN_STATE_DRAFT:
        raise Refused(f"Campaign {campaign.id} has begun, and takes no more tasks.")
    if request.first != campaign.last_task + 1:
        raise InvalidInput(f"The next task is number {campaign.last_task + 1}.")
    growth = Growth(ledger)
    first_steps = {place for place, step in enumerate(ledger.flow.steps) if not step.after}
    for number, task in enumerate(request.tasks, request.first):
        checks.check_task(task, number, first_steps)
        growth.add(task)
    growth.settle()
    campaign.created = ledger.now


def change(ledger: Ledger, request: pb.ChangeCampaignRequest) -> None:
    if request.action not in _ACTIONS:
        raise InvalidInput("There is no such action on a campaign.")
    _ACTIONS[request.action](ledger, request)
    ledger.end_if_finished()


def step_named(ledger: Ledger, name: str) -> int:
    names = [step.name for step in ledger.flow.steps]
    if name not in names:
        raise NotFound(
            f"Campaign {ledger.campaign.id} has no step {name[:100]!r}. {suggestion(name, names)}"
        )
    return names.index(name)


def _resume(ledger: Ledger, request: pb.ChangeCampaignRequest) -> None:
    campaign = ledger.campaign
    if campaign.state in FINAL and not any(step.free or step.running for step in campaign.steps):
        return
    campaign.state, campaign.reason = pb.CAMPAIGN_STATE_RUNNING, ""
    campaign.ended, campaign.owes_mail = 0, False
    for launcher in campaign.launchers:
        launcher.CopyFrom(pb.LauncherProgress(name=launcher.name, done=launcher.done))


def _pause(ledger: Ledger, request: pb.ChangeCampaignRequest) -> None:
    if ledger.campaign.state not in (pb.CAMPAIGN_STATE_RUNNING, pb.CAMPAIGN_STATE_PAUSED):
        raise Refused(f"Campaign {ledger.campaign.id} is not running.")
    ledger.campaign.state = pb.CAMPAIGN_STATE_PAUSED


def _cancel(ledger: Ledger, request: pb.ChangeCampaignRequest) -> None:
    if ledger.campaign.state == pb.CAMPAIGN_STATE_DRAFT:
        raise Refused(f"Campaign {ledger.campaign.id} has not begun. Delete it.")
    if ledger.campaign.state not in FINAL:
        ledger.end(pb.CAMPAIGN_STATE_CANCELLED)
        for pilot in list(ledger.pilots.values()):
            crew.dismiss(ledger, pilot)


def _retry(ledger: Ledger, request: pb.ChangeCampaignRequest) -> None:
    if any(step.failed for step in ledger.campaign.steps):
        ledger.db.execute(
            update(tasks)
            .where(tasks.c.id.between(*ledger.ids), tasks.c.state == pb.TASK_STATE_FAILED)
            .values(state=pb.TASK_STATE_FREE, failures=0, losses=0)
        )
        ledger.campaign.ClearField("failures")
    for step in ledger.campaign.steps:
        step.free, step.failed = step.free + step.failed, 0
    _resume(ledger, request)


def _prioritize(ledger: Ledger, request: pb.ChangeCampaignRequest) -> None:
    checks.check_priority(request.priority)
    if request.HasField("step") == bool(request.tasks):
        raise InvalidInput("A priority is for a step or for tasks. Name one of the two.")
    if request.HasField("step"):
        ledger.campaign.steps[step_named(ledger, request.step)].priority = request.priority
    if unknown := [each for each in request.tasks if not 0 < each <= ledger.campaign.last_task]:
        raise NotFound(f"Campaign {ledger.campaign.id} has no task {unknown[0]}.")
    for ids in batches(map(ledger.id_of, request.tasks)):
        ledger.db.execute(update(tasks).where(tasks.c.id.in_(ids)).values(rank=-request.priority))


def erase(ledger: Ledger, request: object = None) -> None:
    id = ledger.campaign.id
    if ledger.campaign.state in (pb.CAMPAIGN_STATE_RUNNING, pb.CAMPAIGN_STATE_PAUSED):
        raise Refused(f"Campaign {id} has not ended. `ccs campaign cancel {id}` ends it.")
    if ledger.pilots:
        raise Refused(f"The pilots of campaign {id} are still ending. Try again in a moment.")
    for column in (tasks.c.id, tables.edges.c.parent, tables.gates.c.lane, tables.parts.c.lane):
        ledger.db.execute(delete(column.table).where(column.between(*ledger.ids)))
    for column in (tables.definitions.c.campaign, campaigns.c.id):
        ledger.db.execute(delete(column.table).where(column == id))
    ledger.is_erased = True


_ACTIONS: dict[int, Callable[[Ledger, pb.ChangeCampaignRequest], None]] = {
    pb.CAMPAIGN_ACTION_RESUME: _resume,
    pb.CAMPAIGN_ACTION_PAUSE: _pause,
    pb.CAMPAIGN_ACTION_CANCEL: _cancel,
    pb.CAMPAIGN_ACTION_RETRY: _retry,
    pb.CAMPAIGN_ACTION_PRIORITIZE: _prioritize,
    pb.CAMPAIGN_ACTION_DELETE: erase,
}
