"""Makes a change once, however often its form arrives.

The page gives each change an id, in a header, and uses the same id for a repeat. A repeat waits
for the first request and gets its answer. A change that was refused may be tried again.
"""

import asyncio
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

ID_HEADER = "X-CCS-Change"

_MOST_REMEMBERED = 1_000


@dataclass(slots=True)
class _Change:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    answer: list[Message] = field(default_factory=list)

    @property
    def is_made(self) -> bool:
        return bool(self.answer) and self.answer[0]["status"] == 200


class DoubleSubmitFilter:
    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._changes: dict[tuple[str, str], _Change] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        id = Request(scope).headers.get(ID_HEADER) if scope.get("method") == "POST" else None
        if not id:
            return await self._app(scope, receive, send)
        change = self._changes.setdefault((scope["path"], id), _Change())
        if len(self._changes) > _MOST_REMEMBERED:
            del self._changes[next(iter(self._changes))]

        async def record(message: Message) -> None:
            change.answer.append(message)
            await send(message)

        async with change.lock:
            if not change.is_made:
                change.answer.clear()
                return await self._app(scope, receive, record)
        while (await receive()).get("more_body"):
            pass  # A browser reads no answer until its upload is complete.
        for message in change.answer:
            await send(message)
        return None
