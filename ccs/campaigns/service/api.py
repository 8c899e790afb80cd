"""ccs.v1.CampaignService. The access manager says who calls, and this knows who owns what."""

import contextlib
from collections.abc import Callable
from typing import Any

from ccs.campaigns.service import changes, checks, crew, leases, outlook
from ccs.campaigns.service.books import Books, list_tasks
from ccs.campaigns.service.desk import Desk
from ccs.campaigns.service.graph import TooLarge
from ccs.campaigns.service.ledger import Ledger
from ccs.client.campaigns.service import FINAL
from ccs.config.home import Home
from ccs.model.access import Caller, Scope
from ccs.model.errors import Denied, InvalidInput, NotFound
from ccs.rpc import audit
from ccs.rpc.callers import caller_of
from ccs.rpc.v1 import campaign_pb2 as pb
from ccs.rpc.v1.campaign_pb2_grpc import CampaignServiceServicer

_UNATTENDED_SECONDS = 150
"""A driver calls every few seconds, unless its scripts hang."""
_FOR_OPERATORS = (pb.CAMPAIGN_ACTION_PAUSE, pb.CAMPAIGN_ACTION_CANCEL)
_TO_BE_OBEYED = (pb.PILOT_STATE_WANTED, pb.PILOT_STATE_ENDING)
_DRIVE_PAUSE_SECONDS = 0.1
_WAIT_PAUSE_SECONDS = 0.05


class Api(CampaignServiceServicer):
    """`wake` is called when a campaign may need pilots that it did not need before."""

    def __init__(self, home: Home, desk: Desk, wake: Callable[[], object]) -> None:
        self._home, self._desk, self._wake = home, desk, wake

    async def CreateCampaign(
        self, request: pb.CreateCampaignRequest, context: Any
    ) -> pb.CreateCampaignResponse:
        user = caller_of(context).user
        id = await self._desk.ask(lambda books: books.create(request, user))
        return pb.CreateCampaignResponse(campaign=id)

    async def AddTasks(self, request: pb.AddTasksRequest, context: Any) -> pb.AddTasksResponse:
        user = caller_of(context).user
        await self._desk.do(request.campaign, user, lambda it: changes.add_tasks(it, request))
        return pb.AddTasksResponse()

    async def ChangeCampaign(
        self, request: pb.ChangeCampaignRequest, context: Any
    ) -> pb.ChangeCampaignResponse:
        caller = caller_of(context)

        def work(ledger: Ledger) -> pb.Campaign:
            changes.change(ledger, request)
            return view(ledger, caller)

        user = None if caller.operates and request.action in _FOR_OPERATORS else caller.user
        campaign = await self._desk.do(request.campaign, user, work)
        self._wake()
        if campaign.user != caller.user:
            action = pb.CampaignAction.Name(request.action).rpartition("_")[2].lower()
            details = f"campaign {campaign.id} of {campaign.user}: {action}"
            audit.report(self._home, caller.user, "ChangeCampaign", details)
        return pb.ChangeCampaignResponse(campaign=campaign)

    async def GetCampaign(
        self, request: pb.GetCampaignRequest, context: Any
    ) -> pb.GetCampaignResponse:
        caller = caller_of(context)
        user = None if caller.operates and not request.with_definition else caller.user

        def work(ledger: Ledger) -> pb.GetCampaignResponse:
            definition = ledger.flow.definition if request.with_definition else None
            answer = pb.GetCampaignResponse(campaign=view(ledger, caller), definition=definition)
            if definition and Scope.SUBMIT not in caller.scopes:  # It may hold keys to more.
                answer.definition.pilots.command.ClearField("environment")
            return answer

        return await self._desk.until(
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

        def work(books: Books) -> None:
            for id in books.ids(request, None if caller.operates else caller.user):
                with books.open(id) as ledger:
                    answer.campaigns.append(view(ledger, caller))

        await self._desk.ask(work)
        return answer

    async def ListTasks(self, request: pb.ListTasksRequest, context: Any) -> pb.ListTasksResponse:
        user = caller_of(context).user
        tasks = await self._desk.do(request.campaign, user, lambda it: list_tasks(it, request))
        return pb.ListTasksResponse(tasks=tasks)

    async def Exchange(self, request: pb.ExchangeRequest, context: Any) -> pb.ExchangeResponse:
        user = caller_of(context).user
        checks.check_exchange(request)

        def work(ledger: Ledger) -> pb.ExchangeResponse:
            answer = crew.exchange(ledger, request)
            request.ClearField("reports")
            return answer

        def is_enough(answer: pb.ExchangeResponse) -> bool:
            return bool(answer.leases) or answer.drained or answer.dismissed

        try:
            return await self._desk.until(
                request.campaign, user, work, is_enough, request.wait_seconds
            )
        except TooLarge as error:
            reason = str(error)
        await self._desk.do(request.campaign, user, lambda it: crew.give_up(it, reason))
        return pb.ExchangeResponse(dismissed=True)

    async def CheckLease(
        self, request: pb.CheckLeaseRequest, context: Any
    ) -> pb.CheckLeaseResponse:
        held = await self._desk.do(
            request.campaign,
            caller_of(context).user,
            lambda ledger: leases.is_held(ledger, request.number, request.serial),
        )
        return pb.CheckLeaseResponse(held=held)

    async def Drive(self, request: pb.DriveRequest, context: Any) -> pb.DriveResponse:
        return await self.drive(request, caller_of(context).user)

    async def drive(self, request: pb.DriveRequest, user: str | None) -> pb.DriveResponse:
        """Without a user, it is the service itself that drives."""

        def work(ledger: Ledger) -> pb.DriveResponse:
            launchers = ledger.campaign.launchers
            if not 0 <= request.launcher < len(launchers):
                raise InvalidInput(f"Campaign {request.campaign} has no such launcher.")
            if user and not launchers[request.launcher].name:
                raise Denied("The service starts these pilots itself.")
            if request.since < ledger.drivers.get(request.launcher, (0, 0))[0]:
                return pb.DriveResponse(dismissed=True)
            ledger.drivers[request.launcher] = (request.since, ledger.now)
            answer = crew.drive(ledger, request)
            request.ClearField("news")
            return answer

        def is_enough(answer: pb.DriveResponse) -> bool:
            return answer.dismissed or any(each.state in _TO_BE_OBEYED for each in answer.pilots)

        with contextlib.suppress(NotFound):
            return await self._desk.until(
                request.campaign, user, work, is_enough, request.wait_seconds, _DRIVE_PAUSE_SECONDS
            )
        return pb.DriveResponse(dismissed=True)


def view(ledger: Ledger, caller: Caller | None = None) -> pb.Campaign:
    """An operator sees the numbers, but nothing that a user or a task has written."""
    campaign = pb.Campaign()
    campaign.CopyFrom(ledger.campaign)
    campaign.pilots.extend(ledger.pilots.values())
    end = outlook.expected_end(ledger.flow, campaign, ledger.pilots.values(), ledger.now)
    campaign.expected_end = end or 0
    campaign.warnings.extend(outlook.warnings(ledger.flow, campaign))
    for place, launcher in enumerate(campaign.launchers):
        if launcher.name and campaign.state == pb.CAMPAIGN_STATE_RUNNING:
            _, heard = ledger.drivers.setdefault(place, (0, ledger.now))
            launcher.unattended = ledger.now - heard > _UNATTENDED_SECONDS
    if caller and caller.user != campaign.user:
        campaign.ClearField("reason")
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
    campaign.stores.extend(ledger.flow.definition.stores)
    if campaign.state != pb.CAMPAIGN_STATE_DONE:
        campaign.warnings.extend(
            it for it in outlook.troubles(campaign) if it not in campaign.reason
        )
    return campaign
