"""Keeps one `ccs.Client` open, since each start of `ccs` takes seconds in the guest.

It reads an expression from the FIFO `question`, and writes its value as JSON to the FIFO `answer`.
"""

import contextlib
import json
import time
import traceback
from pathlib import Path

import ccs

FIELDS = ("id", "state", "attempt", "failure", "reason", "promised_start")


def plain(value: object) -> object:
    if isinstance(value, ccs.Record):
        return {name: getattr(value, name) for name in FIELDS}
    return str(value)


def await_agent(client: ccs.Client) -> None:
    """The host's agent, which vouches for its users, may be slower to start than the head."""
    while True:
        with contextlib.suppress(ccs.Unreachable):
            client.access.whoami()
            return
        time.sleep(1)


with ccs.Client(timeout=300) as client:
    while True:
        try:
            question = Path("question").read_text()
            await_agent(client)
            answer = json.dumps(eval(question), default=plain)
        except Exception:
            answer = traceback.format_exc()
        Path("answer").write_text(answer)
