"""What a user can ask of an island, written once for `Client` and `AsyncClient`.

A new call is a coroutine here, and one line in `Client`. It may await only its connection.
"""

from ccs.client.calls.booking import Booking
from ccs.client.calls.operating import Operating


class IslandCalls(Booking, Operating):
    async def ensure_island(self) -> bool:
        """Start a personal island, unless one runs or another is named. True if it did."""
        location = self._connection.location
        if (home := location.home) is None or not location.personal or location.seems_running():
            return False
        from ccs.client.lifecycle import ensure_island  # Too slow to load for every call.

        return await self._connection.offload(lambda: ensure_island(home))

    async def close(self) -> None:
        await self._connection.close()
