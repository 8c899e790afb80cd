"""Delivers notices by mail or to the site's hook. After a crash, the last may be sent twice."""

import json
import logging
import os
import signal
import subprocess
import tempfile
from contextlib import suppress
from typing import Any

from ccs.model.errors import Refused, Unreachable
from ccs.model.machine import Island
from ccs.model.notation import format_duration
from ccs.model.states import State
from ccs.model.time import DAY, MINUTE, Instant, Seconds
from ccs.store.outbox import Outbox

log = logging.getLogger(__name__)

CHANNELS = ("mail", "hook")

_LONGEST_PAUSE = 10 * MINUTE
_PATIENCE = 3 * DAY
_OUTPUT_BYTES = 2_000
_ENDINGS = {
    State.COMPLETED: "has completed",
    State.FAILED: "has failed",
    State.TIMEOUT: "has timed out",
    State.CANCELLED: "was cancelled",
}


def deliver(outbox: Outbox, channel: str, island: Island, now: Instant) -> Seconds | None:
    """Send the next notice if it is due. Return the seconds to wait, or None if none is left."""
    row = outbox.first(channel)
    if row is None:
        return None
    if not getattr(island.operations, channel):
        outbox.drop(channel)
        return None
    if row.due > now:
        return int(row.due - now)
    age, about = now - row.made, {"id": row.about, "occasion": row.occasion, "channel": channel}
    try:
        (_mail if channel == "mail" else _run_hook)(island, json.loads(row.body))
    except (Unreachable, Refused) as error:
        if isinstance(error, Unreachable) and age < _PATIENCE:
            log.warning("A notice has to wait. %s", error, extra=about)
            outbox.postpone(row, now + min(max(age // 2, 1), _LONGEST_PAUSE))
            return 0
        log.error("A notice was given up. %s", error, extra=about)
    outbox.settle(row)
    return 0


def _mail(island: Island, notice: dict[str, Any]) -> None:
    from ccs.mail import send  # Most islands send no mail.

    target, what, text = str(notice["id"]), notice["kind"].capitalize(), notice["text"]
    if notice["array_index"] is not None:
        target, what = f"{target}_{notice['array_index']}", "Job"
        text += f"\nOther elements of array {notice['id']} will not send a mail like this one."
    match notice["occasion"]:
        case "start":
            news = "has started"
        case "broken-promise":
            news = "cannot start as promised"
        case "idle-gpu":
            news = "holds an idle GPU"
        case _ if len(notice["elements"] or ()) > 1:
            news = "has ended"
        case _:
            news = _ENDINGS[notice["state"]]
    name = f" ({notice['name']})" if notice["name"] else ""
    subject = f"[{island.name}] {what} {target}{name} {news}"
    text += f"\n\nOwner: {notice['user']}\nTime:  {notice['time']}\nMore:  ccs show {target}\n"
    send(island, notice["mail"] or notice["user"], subject, text)


def _run_hook(island: Island, notice: dict[str, Any]) -> None:
    """Run the site's hook. Users' text reaches the hook only as JSON on its standard input."""
    hook = island.operations.hook
    assert hook is not None
    told = {"CCS_OCCASION": "occasion", "CCS_JOB_ID": "id", "CCS_JOB_STATE": "state"}
    try:
        with tempfile.TemporaryFile() as given, tempfile.TemporaryFile() as output:
            given.write(json.dumps(notice).encode() + b"\n")
            given.seek(0)
            process = subprocess.Popen(
                [hook.script],
                stdin=given,
                stdout=output,
                stderr=output,
                cwd=os.path.dirname(hook.script),
                env=os.environ | {name: str(notice[key]) for name, key in told.items()},
                start_new_session=True,
            )
            try:
                status = process.wait(hook.time)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                raise Refused(f"The hook took more than {format_duration(hook.time)}.") from None
            output.seek(max(0, output.seek(0, os.SEEK_END) - _OUTPUT_BYTES))
            said = output.read().decode(errors="replace").strip()
    except OSError as error:
        raise Unreachable(f"The hook {hook.script} cannot be run: {error.strerror}.") from error
    if status:
        failure = Unreachable if status == os.EX_TEMPFAIL else Refused
        raise failure(f"The hook ended with status {status}. {said}".strip())
