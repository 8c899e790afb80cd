"""Campaigns: their progress, their failures, and changes to them."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from ccs.client.campaigns.results import Task, TaskState
from ccs.display import campaigns as wording
from ccs.web.confirm import confirm_texts
from ccs.web.pages import client_of, done, fields, identity_of, number, page, required

_MOST_FAILED = 50
_MOST_CAMPAIGNS = 200


async def _list(request: Request) -> Response:
    campaigns = await client_of(request).campaigns.list(all=True)
    campaigns.sort(key=lambda campaign: (campaign.state.is_final, -campaign.id))
    return page(request, "campaigns.html", campaigns=campaigns, most=_MOST_CAMPAIGNS, words=wording)


async def _progress(request: Request) -> Response:
    campaigns = client_of(request).campaigns
    campaign = await campaigns.get(request.path_params["id"])
    failed: list[Task] = []
    is_own = campaign.user == identity_of(request).user  # An operator sees only the numbers.
    if is_own and campaign.tasks.failed:
        async for task in campaigns.tasks(campaign, state=TaskState.FAILED):
            failed.append(task)
            if len(failed) == _MOST_FAILED:
                break
    return page(
        request, "campaign.html", campaign=campaign, is_own=is_own, failed=failed, words=wording
    )


async def _prioritize(request: Request) -> Response:
    given = await fields(request)
    priority = number(required(given, "priority", "Give a priority, such as 10."), "A priority")
    tasks = [number(it, "A task") for it in given.get("tasks", "").replace(",", " ").split()]
    step = None if tasks else required(given, "step", "Name the tasks by their numbers.")
    await client_of(request).campaigns.prioritize(
        request.path_params["id"], priority, step=step, tasks=tasks
    )
    return done(f"The priority is now {priority}.")


async def _change(request: Request) -> Response:
    verb = request.path_params["verb"]
    if verb not in ("pause", "resume", "cancel", "retry"):
        raise HTTPException(404)
    if verb == "cancel":
        before = await client_of(request).campaigns.get(request.path_params["id"])
        # Tasks come and go all the time, so they count as one loss.
        text = f"Its running tasks will be killed, {before.tasks.running:,} just now."
        losses = {"tasks": f"{text} Its results so far stay."}
        question = f"Cancel campaign {before.id}?"
        confirm_texts(request.url.path, await fields(request), question, "Cancel it", losses)
    campaign = await getattr(client_of(request).campaigns, verb)(request.path_params["id"])
    return done(wording.standing(campaign))


ROUTES = [
    Route("/campaigns", _list),
    Route("/campaigns/{id:int}", _progress),
    Route("/campaigns/{id:int}/priority", _prioritize, methods=["POST"]),
    Route("/campaigns/{id:int}/{verb}", _change, methods=["POST"]),
]
