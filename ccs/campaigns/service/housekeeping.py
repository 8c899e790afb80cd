"""The service's background work: driving its own pilots, expiring leases and sending mail."""

import asyncio
import contextlib
import logging
import threading
import time
from typing import NoReturn

from ccs import mail
from ccs.campaigns.pilot_control import PilotControl
from ccs.campaigns.service import changes, end_mail, pilots
from ccs.campaigns.service.api import Api, view
from ccs.campaigns.service.async_store import AsyncStore
from ccs.campaigns.service.open_campaign import OpenCampaign
from ccs.campaigns.service.own_island import OwnIsland
from ccs.campaigns.service.transactions import Transactions
from ccs.config.home import Home
from ccs.model.errors import CcsError, Unreachable
from ccs.model.time import DAY, HOUR
from ccs.rpc.channels import aio_channel
from ccs.rpc.v1 import campaign_pb2 as pb

log = logging.getLogger(__name__)

_ROUND_SECONDS = 1.0
_MAIL_PAUSE_SECONDS = 60


class Housekeeping:
    def __init__(self, home: Home, async_store: AsyncStore) -> None:
        self._home, self._async_store = home, async_store
        self._woken = asyncio.Event()
        self.api = Api(home, async_store, self._woken.set)
        self._drivers: dict[tuple[int, int], threading.Thread] = {}
        self._mails: dict[int, asyncio.Task[None]] = {}

    async def run(self) -> NoReturn:
        async with aio_channel(self._home.address("access")) as access:
            last = time.monotonic()
            while True:
                # Silence does not count against a pilot while its calls cannot reach us.
                was_unreachable = time.monotonic() - last > 3 * _ROUND_SECONDS
                was_unreachable |= access.get_state(try_to_connect=True).name != "READY"
                last = time.monotonic()
                self._woken.clear()
                try:
                    await self._round(was_unreachable)
                except CcsError as error:
                    log.warning("%s", error)
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._woken.wait(), _ROUND_SECONDS)

    async def _round(self, was_unreachable: bool) -> None:
        def look(open_campaign: OpenCampaign) -> tuple[pb.Campaign, pb.Definition]:
            if was_unreachable:
                open_campaign.heard.clear()
            pilots.expire(open_campaign)
            is_draft = open_campaign.campaign.state == pb.CAMPAIGN_STATE_DRAFT
            if is_draft and open_campaign.now - open_campaign.campaign.created > HOUR:
                changes.erase(open_campaign)
            return view(open_campaign), open_campaign.flow.definition

        active = await self._async_store.ask(Transactions.active)
        self._mark(is_wanted=bool(active))
        self._drivers = {key: each for key, each in self._drivers.items() if each.is_alive()}
        self._mails = {id: each for id, each in self._mails.items() if not each.done()}
        for id in active:
            campaign, definition = await self._async_store.do(id, None, look)
            if campaign.state == pb.CAMPAIGN_STATE_RUNNING or campaign.pilots:
                self._keep_driving(campaign, definition)
            if campaign.owes_mail and id not in self._mails:
                self._mails[id] = asyncio.create_task(self._mail(campaign, definition))

    def _mark(self, *, is_wanted: bool) -> None:
        """Tell the island manager whether to restart this service and keep an idle island up."""
        with contextlib.suppress(OSError):
            if not is_wanted:
                self._home.campaigns_wanted.unlink(missing_ok=True)
            elif not self._home.campaigns_wanted.exists():
                self._home.campaigns_wanted.touch()

    def _keep_driving(self, campaign: pb.Campaign, definition: pb.Definition) -> None:
        loop = asyncio.get_running_loop()

        def call(request: pb.DriveRequest) -> pb.DriveResponse:
            return asyncio.run_coroutine_threadsafe(self.api.drive(request, None), loop).result()

        def drive(place: int) -> None:
            with contextlib.closing(OwnIsland(self._home, campaign, definition.pilots)) as island:
                try:
                    # The plan says at once whether a pilot starts, so one pending pilot is enough.
                    PilotControl(island, campaign.id, definition, {}).run(
                        call, place, 1, _ROUND_SECONDS
                    )
                except CcsError as error:
                    log.warning("Campaign %d: %s", campaign.id, error)

        for place, launcher in enumerate(campaign.launchers):
            if not launcher.name and (campaign.id, place) not in self._drivers:
                thread = threading.Thread(target=drive, args=[place], daemon=True)
                self._drivers[campaign.id, place] = thread
                thread.start()

    async def _mail(self, campaign: pb.Campaign, definition: pb.Definition) -> None:
        def settle(open_campaign: OpenCampaign) -> None:
            if open_campaign.campaign.ended == campaign.ended:
                open_campaign.campaign.owes_mail = False

        island = self._home.island()
        try:
            if island.operations.mail:
                to = definition.mail or campaign.user
                subject, text = end_mail.compose(campaign, definition.web)
                await asyncio.to_thread(mail.send, island, to, subject, text)
        except CcsError as error:
            log.warning("The mail of campaign %d was not sent: %s", campaign.id, error)
            if isinstance(error, Unreachable) and time.time() - campaign.ended < DAY:
                await asyncio.sleep(_MAIL_PAUSE_SECONDS)
                return
        with contextlib.suppress(CcsError):
            await self._async_store.do(campaign.id, None, settle)
