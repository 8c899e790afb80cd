"""The changes that an owner can make to a campaign."""

from collections.abc import Callable

from sqlalchemy import Connection, delete, func, insert, select, update

from ccs.campaigns.service import checks, pilots, tables
from ccs.campaigns.service.moved_results import stores_of
from ccs.campaigns.service.open_campaign import OpenCampaign, batches
from ccs.campaigns.service.tables import campaigns, counters, tasks
from ccs.campaigns.service.task_graph import GraphUpdate
from ccs.client.campaigns.service import FINAL
from ccs.config.values import suggestion
from ccs.model.errors import InvalidInput, NotFound, Refused
from ccs.rpc.v1 import campaign_pb2 as pb

MAX_ACTIVE_PER_USER = 100

_STOPPED = (pb.CAMPAIGN_STATE_DRAFT, pb.CAMPAIGN_STATE_PAUSED, pb.CAMPAIGN_STATE_CANCELLED)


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


def add_tasks(open_campaign: OpenCampaign, request: pb.AddTasksRequest) -> None:
    campaign = open_campaign.campaign
    if request.first + len(request.tasks) - 1 == campaign.last_task:
        return
    if campaign.state != pb.CAMPAIGN_STATE_DRAFT:
        raise Refused(f"Campaign {campaign.id} has begun, and takes no more tasks.")
    if request.first != campaign.last_task + 1:
        raise InvalidInput(f"The next task is number {campaign.last_task + 1}.")
    graph_update = GraphUpdate(open_campaign)
    first_steps = {place for place, step in enumerate(open_campaign.flow.steps) if not step.after}
    for number, task in enumerate(request.tasks, request.first):
        checks.check_task(task, number, first_steps)
        graph_update.add(task)
    graph_update.settle()
    campaign.created = open_campaign.now


def change(open_campaign: OpenCampaign, request: pb.ChangeCampaignRequest) -> None:
    if request.action not in _ACTIONS:
        raise InvalidInput("There is no such action on a campaign.")
    _ACTIONS[request.action](open_campaign, request)
    open_campaign.end_if_finished()


def step_named(open_campaign: OpenCampaign, name: str) -> int:
    names = [step.name for step in open_campaign.flow.steps]
    if name not in names:
        raise NotFound(
            f"Campaign {open_campaign.campaign.id} has no step {name[:100]!r}. "
            f"{suggestion(name, names)}"
        )
    return names.index(name)


def _resume(open_campaign: OpenCampaign, request: pb.ChangeCampaignRequest) -> None:
    open_campaign.release_held()
    _run(open_campaign)


def _run(open_campaign: OpenCampaign) -> None:
    campaign = open_campaign.campaign
    if campaign.state in FINAL and not open_campaign.has_work:
        return
    campaign.state, campaign.reason = pb.CAMPAIGN_STATE_RUNNING, ""
    campaign.ended, campaign.owes_mail = 0, False
    for launcher in campaign.launchers:
        launcher.CopyFrom(pb.LauncherProgress(name=launcher.name, done=launcher.done))


def _pause(open_campaign: OpenCampaign, request: pb.ChangeCampaignRequest) -> None:
    if open_campaign.campaign.state not in (pb.CAMPAIGN_STATE_RUNNING, pb.CAMPAIGN_STATE_PAUSED):
        raise Refused(f"Campaign {open_campaign.campaign.id} is not running.")
    open_campaign.release_held()
    open_campaign.campaign.state = pb.CAMPAIGN_STATE_PAUSED


def _cancel(open_campaign: OpenCampaign, request: pb.ChangeCampaignRequest) -> None:
    if open_campaign.campaign.state == pb.CAMPAIGN_STATE_DRAFT:
        raise Refused(f"Campaign {open_campaign.campaign.id} has not begun. Delete it.")
    if open_campaign.campaign.state not in FINAL:
        open_campaign.release_held()
        open_campaign.end(pb.CAMPAIGN_STATE_CANCELLED)
        for pilot in list(open_campaign.pilots.values()):
            pilots.dismiss(open_campaign, pilot)


def _retry(open_campaign: OpenCampaign, request: pb.ChangeCampaignRequest) -> None:
    campaign, id = open_campaign.campaign, open_campaign.campaign.id
    has_failures = any(step.failed for step in campaign.steps)
    if campaign.state in _STOPPED:
        if not has_failures:
            raise Refused(
                f"No task of campaign {id} has failed. `ccs campaign resume {id}` runs the rest."
            )
        open_campaign.hold_free()
    if has_failures:
        open_campaign.db.execute(
            update(tasks)
            .where(tasks.c.id.between(*open_campaign.ids), tasks.c.state == pb.TASK_STATE_FAILED)
            .values(state=pb.TASK_STATE_FREE, failures=0, losses=0)
        )
        campaign.ClearField("failures")
    for step in campaign.steps:
        step.free, step.failed = step.free + step.failed, 0
    _run(open_campaign)
    if campaign.returns_to:
        campaign.reason = f"Only what had failed runs. `ccs campaign resume {id}` runs the rest."


def _move(open_campaign: OpenCampaign, request: pb.ChangeCampaignRequest) -> None:
    campaign, move = open_campaign.campaign, request.move
    if campaign.state not in FINAL:
        raise Refused(f"Campaign {campaign.id} has not ended, and still writes its results.")
    checks.check_move(move, len(campaign.moves))
    if move.source in stores_of(open_campaign):  # After a repeated call, it has moved already.
        campaign.moves.append(move)


def _prioritize(open_campaign: OpenCampaign, request: pb.ChangeCampaignRequest) -> None:
    campaign = open_campaign.campaign
    checks.check_priority(request.priority)
    if request.HasField("step") == bool(request.tasks):
        raise InvalidInput("A priority is for a step or for tasks. Name one of the two.")
    if request.HasField("step"):
        campaign.steps[step_named(open_campaign, request.step)].priority = request.priority
    if unknown := [each for each in request.tasks if not 0 < each <= campaign.last_task]:
        raise NotFound(f"Campaign {campaign.id} has no task {unknown[0]}.")
    for ids in batches(map(open_campaign.id_of, request.tasks)):
        open_campaign.db.execute(
            update(tasks).where(tasks.c.id.in_(ids)).values(rank=-request.priority)
        )


def erase(open_campaign: OpenCampaign, request: object = None) -> None:
    id = open_campaign.campaign.id
    if open_campaign.campaign.state in (pb.CAMPAIGN_STATE_RUNNING, pb.CAMPAIGN_STATE_PAUSED):
        raise Refused(f"Campaign {id} has not ended. `ccs campaign cancel {id}` ends it.")
    if open_campaign.pilots:
        raise Refused(f"The pilots of campaign {id} are still ending. Try again in a moment.")
    for column in (tasks.c.id, tables.edges.c.parent, tables.gates.c.lane, tables.parts.c.lane):
        open_campaign.db.execute(delete(column.table).where(column.between(*open_campaign.ids)))
    for column in (tables.definitions.c.campaign, campaigns.c.id):
        open_campaign.db.execute(delete(column.table).where(column == id))
    open_campaign.is_erased = True


_ACTIONS: dict[int, Callable[[OpenCampaign, pb.ChangeCampaignRequest], None]] = {
    pb.CAMPAIGN_ACTION_RESUME: _resume,
    pb.CAMPAIGN_ACTION_PAUSE: _pause,
    pb.CAMPAIGN_ACTION_CANCEL: _cancel,
    pb.CAMPAIGN_ACTION_RETRY: _retry,
    pb.CAMPAIGN_ACTION_PRIORITIZE: _prioritize,
    pb.CAMPAIGN_ACTION_DELETE: erase,
    pb.CAMPAIGN_ACTION_MOVE: _move,
}
