"""The user that this process runs as, who owns its island."""

import os
import pwd
from functools import cache


@cache
def own_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # In a container, often.
        return str(os.getuid())
