"""Asks the agents what their jobs use. All who look share the answers.

The planner waits for this process in each cycle. So the questions go out a few at a time, and the
more nodes are asked, the longer each answer serves.
"""

import asyncio
import contextlib
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ccs.managers.machine.agent_link import AgentLink, Key, key_of
from ccs.model.errors import Unreachable
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal import work_pb2 as work

_AGENT_SECONDS = 3
_FRESH_SECONDS = 0.5
_NODES_PER_SECOND = 200
_AT_ONCE, _PAUSE_SECONDS = 20, 0.01


class _Question(NamedTuple):
    asked_at: float
    attempts: frozenset[Key]
    """The attempts that the agent had been sent by then."""
    answer: "asyncio.Task[Sequence[work.Use]]"


class UseQueries:
    def __init__(self, links: Mapping[str, AgentLink]) -> None:
        self._links = links
        self._questions: WeakKeyDictionary[AgentLink, _Question] = WeakKeyDictionary()

    async def answer(self, request: pb.ListUsesRequest) -> pb.ListUsesResponse:
        wanted, answers = set(map(key_of, request.attempts)), []
        fresh_seconds = max(len(request.nodes) / _NODES_PER_SECOND, _FRESH_SECONDS)
        for count, node in enumerate(request.nodes, 1):
            if link := self._links.get(node):
                if request.history:
                    measure = work.Measure(history_of=request.attempts[0])
                    answers.append(asyncio.create_task(_ask(link, node, measure)))
                else:
                    answers.append(self._latest(link, node, wanted, fresh_seconds))
            if count % _AT_ONCE == 0:
                await asyncio.sleep(_PAUSE_SECONDS)
        if answers:
            await asyncio.wait(answers)  # Unlike `gather`, this leaves them to other callers.
        uses = (use for answer in answers for use in answer.result())
        return pb.ListUsesResponse(uses=(use for use in uses if key_of(use.attempt) in wanted))

    def _latest(
        self, link: AgentLink, node: str, wanted: set[Key], fresh_seconds: float
    ) -> "asyncio.Task[Sequence[work.Use]]":
        last, now = self._questions.get(link), time.monotonic()
        if last and now < last.asked_at + fresh_seconds and link.running & wanted <= last.attempts:
            return last.answer
        answer = asyncio.create_task(_ask(link, node, work.Measure()))
        self._questions[link] = _Question(now, frozenset(link.running), answer)
        return answer


async def _ask(link: AgentLink, node: str, measure: work.Measure) -> Sequence[work.Use]:
    """An emulated node or an older agent refuses, and so its answer has no uses."""
    with contextlib.suppress(Unreachable, TimeoutError):
        async with asyncio.timeout(_AGENT_SECONDS):
            uses = (await link.call(work.Call(node=node, measure=measure))).uses
        for use in uses:
            use.node = node
        return uses
    return ()
