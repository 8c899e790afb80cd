"""All calls of one island."""

from typing import TYPE_CHECKING

from ccs.client.autostart import autostart
from ccs.client.calls.losses import LossCalls
from ccs.client.calls.submit import SubmitCalls

if TYPE_CHECKING:
    from ccs.client.access import AsyncAccess
    from ccs.client.campaigns.api import AsyncCampaigns
    from ccs.client.tasks import AsyncTasks


class IslandCalls(SubmitCalls, LossCalls):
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
        return await self._connection.offload(lambda: autostart(home))

    async def ensure_agent(self) -> str | None:
        """On a shared island, start this user's agent. If it is new, name the island's owner."""
        return self._connection.location.sharer if await self._connection.ensure_agent() else None

    async def close(self) -> None:
        await self._connection.close()
