"""All calls of one island."""

from typing import TYPE_CHECKING

from ccs.client.accounting import UsageCalls
from ccs.client.calls.booking import Booking
from ccs.client.calls.operating import Operating

if TYPE_CHECKING:
    from ccs.client.access import AsyncAccess
    from ccs.client.campaigns.api import AsyncCampaigns
    from ccs.client.tasks import AsyncTasks


class IslandCalls(Booking, Operating, UsageCalls):
    @property
    def access(self) -> "AsyncAccess":
        from ccs.client.access import AsyncAccess  # Most calls never need it.

        return AsyncAccess(self._connection)

    @property
    def campaigns(self) -> "AsyncCampaigns":
        from ccs.client.campaigns.api import AsyncCampaigns

        return AsyncCampaigns(self._connection)

    @property
    def tasks(self) -> "AsyncTasks":
        from ccs.client.tasks import AsyncTasks

        return AsyncTasks(self._connection)

    async def ensure_island(self) -> bool:
        """Start a personal island, unless one runs or another is named. True if it did."""
        location = self._connection.location
        if (home := location.home) is None or not location.personal or location.seems_running():
            return False
        from ccs.client.lifecycle import ensure_island  # Too slow to load for every call.

        return await self._connection.offload(lambda: ensure_island(home))

    async def close(self) -> None:
        await self._connection.close()
