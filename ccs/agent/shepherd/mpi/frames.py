"""Messages in a stream of bytes. Each follows its length, which has eight bytes."""

from collections.abc import Iterator

_HEADER_BYTES = 8


def framed(message: bytes) -> bytes:
    return len(message).to_bytes(_HEADER_BYTES) + message


class FrameReader:
    def __init__(self) -> None:
        self._buffer = bytearray()

    def add(self, data: bytes) -> Iterator[bytes]:
        """Yield the messages that `data` completes."""
        buffer = self._buffer
        buffer += data
        while len(buffer) >= (end := _HEADER_BYTES + int.from_bytes(buffer[:_HEADER_BYTES])):
            message = bytes(buffer[_HEADER_BYTES:end])
            del buffer[:end]
            yield message
