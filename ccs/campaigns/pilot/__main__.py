"""`python -m ccs.campaigns.pilot CAMPAIGN NUMBER`."""

import json
import logging
import os
import signal
import sys

from ccs.campaigns.pilot.processes import STOP_SIGNALS
from ccs.model.errors import CcsError

_TIMEOUT_SECONDS = 30


def main() -> None:
    signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)  # Before gRPC starts any thread.
    os.putenv("GRPC_ENABLE_FORK_SUPPORT", "0")
    from ccs.campaigns.pilot.pilot_loop import PilotLoop
    from ccs.client.blocking import BlockingConnection
    from ccs.client.campaigns.service import WAY_HOME
    from ccs.client.locate import locate

    logging.basicConfig(format="%(asctime)s %(message)s")
    way = json.loads(os.environ.pop(WAY_HOME, "{}"))  # The tasks must not get the token.
    try:
        location = locate(server=way.get("server"), token=way.get("token"), ca=way.get("ca"))
        connection = BlockingConnection(location, _TIMEOUT_SECONDS, patient=True)
        PilotLoop(connection, int(sys.argv[1]), int(sys.argv[2])).work()
    except CcsError as error:
        sys.exit(f"ccs: {error}")


if __name__ == "__main__":
    main()
