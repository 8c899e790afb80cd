"""Sends the access manager its replies, and the ordinary slots, which are not stored."""

from collections.abc import Iterable
from typing import TypeAlias

from ccs.engine.events import Decisions
from ccs.managers.planning.inbox import Caller, FromAccess
from ccs.model.request import Request
from ccs.model.slot import Size
from ccs.model.time import Seconds
from ccs.rpc.internal import planning_pb2 as pb

_Shape: TypeAlias = tuple[Seconds, Seconds, Size]
"""A slot's length, its time limit and its size."""


class Publisher:
    def __init__(self) -> None:
        self._callers: list[Caller] = []
        self._up_to_date: set[Caller] = set()
        self._changed: dict[int, Request] = {}
        self._shapes: dict[int, _Shape] = {}
        """The shapes that the callers know. A move that keeps the shape does not resend it."""
        self._replies: dict[Caller, list[pb.Reply]] = {}

    def attach(self, caller: Caller) -> None:
        self._callers.append(caller)

    def start_over(self) -> None:
        self._up_to_date.clear()
        self._changed.clear()

    def note(self, decisions: Decisions) -> None:
        self._changed |= decisions.moved
        self._changed |= decisions.changed

    def reply(self, asked: FromAccess, reply: pb.Reply) -> None:
        reply.number = asked.call.number
        self._replies.setdefault(asked.caller, []).append(reply)

    def flush(self, waiting: Iterable[Request], cancelled: Iterable[int] = ()) -> None:
        """Send changes and replies. All of `waiting` is sent after a new caller or a recovery."""
        self._callers = [caller for caller in self._callers if not caller.is_gone]
        if reset := not self._up_to_date.issuperset(self._callers):
            self._shapes.clear()
        self._up_to_date = set(self._callers)
        slots = self._slots(waiting if reset else self._changed.values())
        slots.cancelled.extend(cancelled)
        for caller in self._callers:
            update = pb.Update(reset=reset, replies=self._replies.get(caller))
            update.MergeFrom(slots)
            if self._changed or update.ListFields():  # An empty update wakes the event streams.
                caller.send(update)
        self._changed.clear()
        self._replies.clear()

    def _slots(self, requests: Iterable[Request]) -> pb.Update:
        ids, starts, gone, told = [], [], [], self._shapes
        reshaped: dict[_Shape, list[int]] = {}
        for request in requests:
            id = request.id
            if request.slot and not request.is_firm and (window := request.window):
                ids.append(id)
                starts.append(window[0])
                shape = window[1] - window[0], request.duration, request.size
                if told.get(id) != shape:
                    told[id] = shape
                    reshaped.setdefault(shape, []).append(id)
            elif told.pop(id, None):
                gone.append(id)
        shapes = (
            pb.Shape(ids=like, length=length, duration=duration, **size._asdict())
            for (length, duration, size), like in reshaped.items()
        )
        return pb.Update(ids=ids, starts=starts, shapes=shapes, gone=gone)
