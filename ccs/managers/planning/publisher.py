"""Tells the access manager of ordinary slots, which are not stored, and gives it its replies."""

from collections.abc import Iterable

from ccs.engine.events import Decisions
from ccs.managers.planning.door import Asked, Caller
from ccs.model.request import Request
from ccs.rpc.internal import planning_pb2 as pb


class Publisher:
    def __init__(self) -> None:
        self._callers: list[Caller] = []
        self._up_to_date: set[Caller] = set()
        self._changed: dict[int, Request] = {}
        self._replies: dict[Caller, list[pb.Reply]] = {}

    def attach(self, caller: Caller) -> None:
        self._callers.append(caller)

    def start_over(self) -> None:
        self._up_to_date.clear()
        self._changed.clear()

    def note(self, decisions: Decisions) -> None:
        self._changed |= decisions.moved
        self._changed |= decisions.changed

    def reply(self, asked: Asked, reply: pb.Reply) -> None:
        reply.number = asked.call.number
        self._replies.setdefault(asked.caller, []).append(reply)

    def flush(self, waiting: Iterable[Request]) -> None:
        """A caller that is new, or has followed an earlier engine, gets all that is `waiting`."""
        self._callers = [caller for caller in self._callers if not caller.is_gone]
        self._up_to_date.intersection_update(self._callers)
        for caller in self._callers:
            update = pb.Update(replies=self._replies.get(caller))
            if caller in self._up_to_date:
                _add_slots(update, self._changed.values())
            else:
                update.reset = True
                _add_slots(update, waiting)
                self._up_to_date.add(caller)
            if update.ListFields():
                caller.send(update)
        self._changed.clear()
        self._replies.clear()


def _add_slots(update: pb.Update, requests: Iterable[Request]) -> None:
    for request in requests:
        if request.slot and not request.is_firm and (window := request.window):
            nodes, cpus, memory_mib, gpus = request.size
            update.slots.add(
                id=request.id,
                start=window[0],
                end=window[1],
                nodes=nodes,
                cpus=cpus,
                memory_mib=memory_mib,
                gpus=gpus,
                duration=request.duration,
            )
        else:
            update.gone.append(request.id)
