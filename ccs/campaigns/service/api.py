"""ccs.v1.CampaignService. The access manager names the caller; this module checks ownership."""

import asyncio
import contextlib
from collections.abc import Callable
from typing import Any

from ccs.campaigns.service import changes, checks, estimates, leases, moved_results, pilots
from ccs.campaigns.service.async_store import AsyncStore
from ccs.campaigns.service.open_campaign import OpenCampaign
from ccs.campaigns.service.own_island import OwnIsland
from ccs.campaigns.service.task_graph import TooLarge
from ccs.campaigns.service.transactions import Transactions, list_tasks
from ccs.client.campaigns.service import FINAL
from ccs.config.home import Home
from ccs.model.access import Caller, Scope
from ccs.model.errors import Denied, InvalidInput, NotFound, Refused
from ccs.rpc import audit
from ccs.rpc.callers import caller_of
from ccs.rpc.v1 import campaign_pb2 as pb
from ccs.rpc.v1.campaign_pb2_grpc import CampaignServiceServicer
from ccs.store.errors import Unwritable

_UNATTENDED_SECONDS = 150
"""A driver calls every few seconds, unless its scripts hang."""
_FOR_OPERATORS = (pb.CAMPAIGN_ACTION_PAUSE, pb.CAMPAIGN_ACTION_CANCEL)
_TO_BE_OBEYED = (pb.PILOT_STATE_WANTED, pb.PILOT_STATE_ENDING)
_DRIVE_PAUSE_SECONDS = 0.1
_WAIT_PAUSE_SECONDS = 0.05


class Api(CampaignServiceServicer):
    """`wake` is called when a campaign may need pilots that it did not need before."""

    def __init__(self, home: Home, async_store: AsyncStore, wake: Callable[[], object]) -> None:
        self._home, self._async_store, self._wake = home, async_store, wake

    async def CreateCampaign(
        self, request: pb.CreateCampaignRequest, context: Any
    ) -> pb.CreateCampaignResponse:
        user = caller_of(context).user
        if request.definition.mail and not self._home.island().operations.mail:
            raise Refused(
                "This island has no mail server, so it cannot send mail. Name no address."
            )
        id = await self._async_store.ask(lambda transactions: transactions.create(request, user))
        return pb.CreateCampaignResponse(campaign=id)

    async def AddTasks(self, request: pb.AddTasksRequest, context: Any) -> pb.AddTasksResponse:
        user = caller_of(context).user
        await self._async_store.do(
            request.campaign, user, lambda it: changes.add_tasks(it, request)
        )
        return pb.AddTasksResponse()

    async def ChangeCampaign(
        self, request: pb.ChangeCampaignRequest, context: Any
    ) -> pb.ChangeCampaignResponse:
        caller = caller_of(context)

        def work(open_campaign: OpenCampaign) -> pb.Campaign:
            changes.change(open_campaign, request)
            return view(open_campaign, caller)

        user = None if caller.operates and request.action in _FOR_OPERATORS else caller.user
        try:
            campaign = await self._async_store.do(request.campaign, user, work)
        except Unwritable as error:
            if request.action != pb.CAMPAIGN_ACTION_CANCEL:
                raise
            campaign = await self._cancel_without_room(request.campaign, user, caller, error)
        self._wake()
        if campaign.user != caller.user:
            action = pb.CampaignAction.Name(request.action).rpartition("_")[2].lower()
            details = f"campaign {campaign.id} of {campaign.user}: {action}"
            audit.report(self._home, caller.user, "ChangeCampaign", details)
        return pb.ChangeCampaignResponse(campaign=campaign)

    async def _cancel_without_room(
        self, id: int, user: str | None, caller: Caller, error: Unwritable
    ) -> pb.Campaign:
        """Cancel on a full disk. The tasks may be what fills it, so stop the local pilots now."""

        def look(open_campaign: OpenCampaign) -> tuple[pb.Campaign, pb.PilotSettings]:
            return view(open_campaign, caller), open_campaign.flow.definition.pilots

        seen = await self._async_store.ask(lambda it: it.defer_cancel(id, user, look))
        if not seen:
            raise error
        campaign, settings = seen
        with contextlib.closing(OwnIsland(self._home, campaign, settings)) as island:
            await asyncio.to_thread(island.terminate_all)
        campaign.state, campaign.reason = pb.CAMPAIGN_STATE_CANCELLED, str(error)
        return campaign

    async def GetCampaign(
        self, request: pb.GetCampaignRequest, context: Any
    ) -> pb.GetCampaignResponse:
        caller = caller_of(context)
        user = None if caller.operates and not request.with_definition else caller.user

        def work(open_campaign: OpenCampaign) -> pb.GetCampaignResponse:
            definition = open_campaign.flow.definition if request.with_definition else None
            answer = pb.GetCampaignResponse(
                campaign=view(open_campaign, caller), definition=definition
            )
            if definition and Scope.SUBMIT not in caller.scopes:  # Its environment may be secret.
                answer.definition.pilots.command.ClearField("environment")
            return answer

        return await self._async_store.until(
            request.campaign,
            user,
            work,
            lambda answer: answer.campaign.state in FINAL,
            request.wait_seconds,
            _WAIT_PAUSE_SECONDS,
        )

    async def ListCampaigns(
        self, request: pb.ListCampaignsRequest, context: Any
    ) -> pb.ListCampaignsResponse:
        caller, answer = caller_of(context), pb.ListCampaignsResponse()

        def work(transactions: Transactions) -> None:
            for id in transactions.ids(request, None if caller.operates else caller.user):
                with transactions.open(id) as open_campaign:
                    answer.campaigns.append(view(open_campaign, caller))

        await self._async_store.ask(work)
        return answer

    async def ListTasks(self, request: pb.ListTasksRequest, context: Any) -> pb.ListTasksResponse:
        user = caller_of(context).user
        tasks = await self._async_store.do(
            request.campaign, user, lambda it: list_tasks(it, request)
        )
        return pb.ListTasksResponse(tasks=tasks)

    async def Exchange(self, request: pb.ExchangeRequest, context: Any) -> pb.ExchangeResponse:
        user = caller_of(context).user
        checks.check_exchange(request)

        def work(open_campaign: OpenCampaign) -> pb.ExchangeResponse:
            answer = pilots.exchange(open_campaign, request)
            request.ClearField("reports")
            return answer

        def is_enough(answer: pb.ExchangeResponse) -> bool:
            return bool(answer.leases) or answer.drained or answer.dismissed

        try:
            return await self._async_store.until(
                request.campaign, user, work, is_enough, request.wait_seconds
            )
        except TooLarge as error:
            reason = str(error)
        await self._async_store.do(request.campaign, user, lambda it: pilots.give_up(it, reason))
        return pb.ExchangeResponse(dismissed=True)

    async def CheckLease(
        self, request: pb.CheckLeaseRequest, context: Any
    ) -> pb.CheckLeaseResponse:
        held = await self._async_store.do(
            request.campaign,
            caller_of(context).user,
            lambda open_campaign: leases.is_held(open_campaign, request.number, request.serial),
        )
        return pb.CheckLeaseResponse(held=held)

    async def Drive(self, request: pb.DriveRequest, context: Any) -> pb.DriveResponse:
        return await self.drive(request, caller_of(context).user)

    async def drive(self, request: pb.DriveRequest, user: str | None) -> pb.DriveResponse:
        """Answer a driver. `user` is None when the service itself drives."""

        def work(open_campaign: OpenCampaign) -> pb.DriveResponse:
            launchers = open_campaign.campaign.launchers
            if not 0 <= request.launcher < len(launchers):
                raise InvalidInput(f"Campaign {request.campaign} has no such launcher.")
            if user and not launchers[request.launcher].name:
                raise Denied("The service starts these pilots itself.")
            if request.since < open_campaign.drivers.get(request.launcher, (0, 0))[0]:
                return pb.DriveResponse(dismissed=True)
            open_campaign.drivers[request.launcher] = (request.since, open_campaign.now)
            answer = pilots.drive(open_campaign, request)
            request.ClearField("news")
            return answer

        def is_enough(answer: pb.DriveResponse) -> bool:
            return answer.dismissed or any(each.state in _TO_BE_OBEYED for each in answer.pilots)

        with contextlib.suppress(NotFound):
            return await self._async_store.until(
                request.campaign, user, work, is_enough, request.wait_seconds, _DRIVE_PAUSE_SECONDS
            )
        return pb.DriveResponse(dismissed=True)


def view(open_campaign: OpenCampaign, caller: Caller | None = None) -> pb.Campaign:
    """Describe a campaign. Operators see the numbers, but no text from a user or a task."""
    campaign = pb.Campaign()
    campaign.CopyFrom(open_campaign.campaign)
    flow, present, now = open_campaign.flow, open_campaign.pilots.values(), open_campaign.now
    campaign.pilots.extend(present)
    oldest = leases.oldest(open_campaign)
    campaign.expected_end = estimates.expected_end(flow, campaign, present, oldest, now) or 0
    campaign.warnings.extend(estimates.warnings(flow, campaign))
    for place, launcher in enumerate(campaign.launchers):
        if launcher.name and campaign.state == pb.CAMPAIGN_STATE_RUNNING:
            _, heard = open_campaign.drivers.setdefault(place, (0, now))
            launcher.unattended = now - heard > _UNATTENDED_SECONDS
    if caller and caller.user != campaign.user:
        campaign.ClearField("reason")
        campaign.ClearField("moves")
        for group in campaign.failures:
            group.CopyFrom(
                pb.FailureGroup(
                    step=group.step, kind=group.kind, tries=group.tries, tasks=group.tasks
                )
            )
        for launcher in campaign.launchers:
            launcher.ClearField("error")
            launcher.ClearField("unfit")
        return campaign
    campaign.stores.extend(moved_results.stores_of(open_campaign))
    if campaign.state != pb.CAMPAIGN_STATE_DONE:
        campaign.warnings.extend(
            it for it in estimates.troubles(campaign) if it not in campaign.reason
        )
    return campaign
