"""Turns stored events into notices for mail and the hook.

A request causes a notice at its first start and at its end, however often it runs. An array causes
a notice at its first start, its first failure, and the end of its last element.
"""

import json
from collections.abc import Iterable, Iterator
from functools import cache

from ccs.model.history import Cause, EventKind
from ccs.model.machine import Island
from ccs.model.operations import IDLE_GPU
from ccs.model.states import State
from ccs.model.terms import Terms
from ccs.model.time import Instant, stamp
from ccs.store.outbox import Key, Outbox
from ccs.store.rows import Row, terms_from_json


def collect(outbox: Outbox, island: Island, now: Instant) -> None:
    """Put the notices for the events since the last call into the outbox."""
    cursor, last = outbox.cursor(), outbox.last_sequence()
    is_heard = island.operations.mail or island.operations.hook
    while cursor < last:
        events, cursor = outbox.news(cursor, last) if is_heard else ((), last)
        outbox.add(_notices(events, outbox, island), cursor, now)


def _notices(events: Iterable[Row], outbox: Outbox, island: Island) -> dict[Key, str]:
    outcome = cache(outbox.outcome)
    bodies: dict[Key, str] = {}
    for event in events:
        terms = terms_from_json(event.terms)
        for channel, wanted in _audiences(island, terms):
            for occasion in _occasions(event, wanted):
                key = _key(channel, occasion, event)
                is_summary = occasion == "end" and event.array_id is not None
                elements = outcome(event.array_id) if is_summary else None
                if key not in bodies and (elements or not is_summary):
                    bodies[key] = _body(island, occasion, event, terms, elements)
    return bodies


def _audiences(island: Island, terms: Terms) -> Iterator[tuple[str, frozenset[str]]]:
    if mail := island.operations.mail:
        yield "mail", terms.notify | mail.always | {IDLE_GPU}
    if hook := island.operations.hook:
        yield "hook", hook.on


def _occasions(event: Row, wanted: frozenset[str]) -> list[str]:
    if event.what == EventKind.STARTED:
        found = ["start"]
    elif event.what == EventKind.PROMISE_BROKEN:
        found = ["broken-promise"]
    elif event.what == EventKind.WARNED:
        found = [IDLE_GPU] if event.cause in (Cause.IDLE_GPU, Cause.IDLE_END) else []
    else:
        found = ["failure", "end"] if event.state in (State.FAILED, State.TIMEOUT) else ["end"]
    found = [occasion for occasion in found if occasion in wanted]
    return found if event.array_id else found[:1]


def _key(channel: str, occasion: str, event: Row) -> Key:
    if event.array_id:
        return Key(channel, event.array_id, occasion, int(event.cause == Cause.IDLE_END))
    # A job that waits for its owner's other jobs must not cause a notice at each extension.
    is_repeatable = occasion == "broken-promise" and event.cause != Cause.EXTENSION
    is_repeatable |= event.cause == Cause.IDLE_END
    return Key(channel, event.request_id, occasion, event.sequence if is_repeatable else 0)


def _body(
    island: Island, occasion: str, event: Row, terms: Terms, elements: dict[str, int] | None
) -> str:
    notice = {
        "occasion": occasion,
        "island": island.name,
        "id": event.array_id or event.request_id,
        "kind": "array" if event.array_id else terms.kind,
        "name": terms.name,
        "user": event.user,
        "account": terms.account,
        "mail": terms.mail,
        "asked": occasion in terms.notify,
        "time": stamp(event.at),
        "state": event.state,
        "exit_code": event.exit_code if event.what == EventKind.ENDED else None,
        "text": event.text,
        "array_index": event.array_index,
        "elements": elements,
    }
    if elements:
        worst = (State.FAILED, State.TIMEOUT, State.CANCELLED, State.COMPLETED)
        notice |= {
            "state": next(state for state in worst if state in elements),
            "text": ", ".join(f"{count:,} {state}" for state, count in elements.items()) + ".",
            "exit_code": None,
            "array_index": None,
        }
    return json.dumps(notice)
