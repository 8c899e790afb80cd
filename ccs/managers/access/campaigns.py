"""Forwards ccs.v1.CampaignService to its daemon, along with the caller's identity."""

from collections.abc import Awaitable, Callable
from typing import Any

from ccs.config.home import Home
from ccs.model.access import Caller
from ccs.rpc.callers import forwarding
from ccs.rpc.channels import aio_channel
from ccs.rpc.errors import relayed
from ccs.rpc.v1.campaign_pb2_grpc import CampaignServiceStub

_TIMEOUT_SECONDS = 60


class Campaigns:
    def __init__(self, home: Home) -> None:
        self._wanted = home.campaigns_wanted
        self._stub = CampaignServiceStub(aio_channel(home.address("campaigns"), internal=True))

    def __getattr__(self, name: str) -> Callable[[Any, Caller], Awaitable[Any]]:
        method = getattr(self._stub, name)

        async def forward(request: Any, caller: Caller) -> Any:
            if not self._wanted.exists():
                self._wanted.touch()  # The island manager starts the daemon on its first use.
            metadata = forwarding(caller)
            call = method(request, metadata=metadata, wait_for_ready=True, timeout=_TIMEOUT_SECONDS)
            return await relayed(call)

        return forward
