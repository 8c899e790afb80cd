"""`python -m ccs.admin.autostart HOME [OWNER]` starts a personal island, or a colleague's agent.

The SDK runs this module as a process, and so imports nothing of the daemons that it starts. The
answer on stdout is a pickle: whether the island was started, or the error to raise.
"""

import contextlib
import pickle
import sys

from ccs.admin import sharing
from ccs.admin.lifecycle import ensure_island
from ccs.config.home import Home
from ccs.model.errors import CcsError

if __name__ == "__main__":
    answer: object
    try:
        with contextlib.redirect_stdout(sys.stderr):  # A site's policy may print as it loads.
            home = Home(sys.argv[1])
            answer = sharing.join(home, sys.argv[2]) if sys.argv[2:] else ensure_island(home)
    except (CcsError, OSError) as error:
        answer = error
    pickle.dump(answer, sys.stdout.buffer)
