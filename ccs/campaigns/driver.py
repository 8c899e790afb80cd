"""`python -m ccs.campaigns.driver CAMPAIGN`: runs a campaign's launchers, with the user's rights.

The driver detaches itself. It is two processes, so that the parent can restart a killed child.
"""

import logging
import os
import subprocess
import sys
import time

from ccs.model.errors import CcsError

_RESTART_SECONDS = 1


def main() -> None:
    logging.basicConfig(format="%(asctime)s %(message)s")
    if "--child" not in sys.argv:
        if os.fork():  # Detach, so that the caller need not wait for the driver.
            return
        while subprocess.call([*sys.orig_argv, "--child"], executable=sys.executable) < 0:
            time.sleep(_RESTART_SECONDS)
        return
    os.putenv("GRPC_ENABLE_FORK_SUPPORT", "0")
    from ccs.campaigns.launcher_threads import drive_launchers

    try:
        drive_launchers(int(sys.argv[1]))
    except CcsError as error:
        sys.exit(f"ccs: {error}")


if __name__ == "__main__":
    main()
