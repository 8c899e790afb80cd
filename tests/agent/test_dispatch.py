"""What an attempt's result is when the agent cannot reach its fork server."""

import asyncio
import os

from ccs.agent.node.dispatch import Dispatcher
from ccs.agent.spool import AttemptDirectory


def test_a_lost_job_does_not_become_a_failed_launch_while_its_agent_stops(tmp_path):
    """A shutdown ends the shepherd and the agent together, and a failed launch is not requeued."""
    lost, new = (AttemptDirectory.of(str(tmp_path), id, 1, "") for id in (1, 2))
    for directory in (lost, new):
        os.mkdir(directory.path)
        os.mkfifo(directory.control)
        directory.reserve_result()
    lost.mark(lost.started)

    async def dispatch_too_late() -> None:
        dispatcher = Dispatcher(str(tmp_path))
        dispatcher.close()
        dispatcher.dispatch(lost)
        dispatcher.dispatch(new)
        await asyncio.sleep(0)

    asyncio.run(dispatch_too_late())
    assert lost.load_result() is None
    assert new.load_result().failure == "launch"
