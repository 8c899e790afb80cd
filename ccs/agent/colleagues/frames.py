"""Messages over a Unix socket, each after its length. gRPC could not tell who the peer is."""

import asyncio
from collections.abc import AsyncIterator
from typing import Generic, TypeVar

from google.protobuf.message import DecodeError, Message

_M = TypeVar("_M", bound=Message)
_MOST_BYTES = 32 * 2**20


class Frames(Generic[_M]):
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, kind: type[_M]
    ) -> None:
        self._reader, self._writer, self._kind = reader, writer, kind

    def send(self, message: Message) -> None:
        """This never waits. A peer that reads nothing is dropped."""
        if self._writer.transport.get_write_buffer_size() > _MOST_BYTES:
            self.cancel()
        if not self._writer.is_closing():
            data = message.SerializeToString()
            self._writer.write(len(data).to_bytes(4) + data)

    async def receive(self) -> bytes:
        size = int.from_bytes(await self._reader.readexactly(4))
        if size > _MOST_BYTES:
            raise ConnectionError("The peer has sent too much at once.")
        return await self._reader.readexactly(size)

    async def __aiter__(self) -> AsyncIterator[_M]:
        while True:
            try:
                message = self._kind.FromString(await self.receive())
            except (OSError, EOFError, DecodeError):
                return
            yield message
            await asyncio.sleep(0)  # A flood from one peer must not keep the others waiting.

    def cancel(self) -> None:
        self._writer.transport.abort()
