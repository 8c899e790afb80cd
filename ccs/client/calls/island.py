"""All calls of one island."""

import os
import sys
from typing import TYPE_CHECKING

from ccs.client.calls.losses import LossCalls
from ccs.client.calls.submit import SubmitCalls
from ccs.model.errors import CcsError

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
        return await self._connection.offload(lambda: _start_island(str(home.path)))

    async def close(self) -> None:
        await self._connection.close()


def _start_island(home: str) -> bool:
    import pickle
    from subprocess import DEVNULL, PIPE, Popen  # Too slow to load for every call.

    command = [sys.executable, "-P", "-m", "ccs.admin.autostart", home]
    # `subprocess.run` would kill the process at Ctrl-C, before it has stopped what it began.
    with Popen(command, stdin=DEVNULL, stdout=PIPE, stderr=PIPE) as process:
        output, errors = process.communicate()
    if not output:
        raise CcsError(f"The island could not be started.\n{os.fsdecode(errors)}".strip())
    answer = pickle.loads(output)
    if isinstance(answer, Exception):
        raise answer
    return bool(answer)
