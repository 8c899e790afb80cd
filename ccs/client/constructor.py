"""The arguments that `Client` and `AsyncClient` both take."""

from abc import ABC, abstractmethod

from ccs.client.locate import Location, locate
from ccs.parsing.command import StrPath


class ClientConstructor(ABC):
    def __init__(
        self,
        island: str | None = None,
        *,
        server: str | None = None,
        home: StrPath | None = None,
        token: str | None = None,
        ca: StrPath | None = None,
        user: str | None = None,
        timeout: float = 30,
        patient: bool = False,
    ) -> None:
        """The island is named by `island`, `server` or `home`, or found as the command line does.

        One that is restarting is waited for, up to `timeout` seconds. One that is not running
        raises `Unreachable` at once, unless the client is `patient`.

        `token` and `ca` are for an island on the network. With a delegating token, `user` is whom
        to act for.
        """
        self._open(locate(island, server, home, token=token, ca=ca, user=user), timeout, patient)

    @abstractmethod
    def _open(self, location: Location, timeout: float, patient: bool) -> None: ...
