"""The name of the user that this process runs as, who owns its island."""

import os
import pwd
from functools import cache


@cache
def own_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # Containers often have no entry for the user.
        return str(os.getuid())
