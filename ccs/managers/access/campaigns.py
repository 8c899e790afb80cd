"""ccs.v1.CampaignService, passed on to its daemon along with who is calling."""

from collections.abc import Awaitable, Callable
from typing import Any

import grpc

from ccs.config.home import Home
from ccs.model.access import Caller
from ccs.rpc.callers import forwarding
from ccs.rpc.channels import aio_channel
from ccs.rpc.errors import error_from
from ccs.rpc.v1.campaign_pb2_grpc import CampaignServiceStub

_PATIENCE_SECONDS = 60


class Campaigns:
    def __init__(self, home: Home) -> None:
        self._wanted = home.campaigns_wanted
        self._stub = CampaignServiceStub(aio_channel(home.address("campaigns"), internal=True))

    def __getattr__(self, name: str) -> Callable[[Any, Caller], Awaitable[Any]]:
        method = getattr(self._stub, name)

        async def forward(request: Any, caller: Caller) -> Any:
            if not self._wanted.exists():
                self._wanted.touch()  # The island manager starts the daemon on its first use.
            try:
                return await method(
                    request,
                    metadata=forwarding(caller),
                    wait_for_ready=True,
                    timeout=_PATIENCE_SECONDS,
                )
            except grpc.aio.AioRpcError as error:
                raise error_from(error) from error

        return forward
