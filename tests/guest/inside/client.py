"""Keeps one `ccs.Client` open, since each start of `ccs` takes seconds in the guest.

It reads an expression from the FIFO `question`, and writes its value as JSON to the FIFO `answer`.
"""

import json
import traceback
from pathlib import Path

import ccs

FIELDS = ("id", "state", "attempt", "failure", "reason", "promised_start")


def plain(value: object) -> object:
    if isinstance(value, ccs.Record):
        return {name: getattr(value, name) for name in FIELDS}
    return str(value)


with ccs.Client(timeout=300) as client:
    while True:
        try:
            answer = json.dumps(eval(Path("question").read_text()), default=plain)
        except Exception:
            answer = traceback.format_exc()
        Path("answer").write_text(answer)
