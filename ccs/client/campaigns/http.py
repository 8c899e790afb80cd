"""Reads an HTTP answer to its end, or fails."""

import io
from http.client import HTTPException, HTTPResponse
from typing import IO, Any
from urllib.request import urlopen

_TIMEOUT_SECONDS = 60


def open_http(url: str) -> IO[bytes]:
    return io.BufferedReader(_Body(urlopen(url, timeout=_TIMEOUT_SECONDS)))


class _Body(io.RawIOBase):
    """When read in parts, an HTTPResponse mistakes a broken connection for the end of its body."""

    def __init__(self, response: HTTPResponse) -> None:
        self._response = response

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count = self._response.readinto(buffer)
        except HTTPException:
            raise OSError(0, "The download broke off before its last chunk") from None
        if not count and (missing := self._response.length):
            raise OSError(0, f"The download broke off, with {missing:,} bytes still to come")
        return count

    def close(self) -> None:
        self._response.close()
        super().close()
