"""The identity socket, which gives each local user a token with the name of their uid.

gRPC cannot read a peer's credentials, so this is a separate socket. The token is signed with the
host's key and carries its certificate, so that the island knows which host issued it.
"""

import asyncio
import base64
import contextlib
import os
import pwd
import ssl
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NoReturn

from ccs.config import shared_sockets
from ccs.model.access import IDENTITY_ALGORITHM, IDENTITY_AUDIENCE, IDENTITY_LIFETIME
from ccs.model.errors import CcsError

_BACKLOG = 1024
_THREADS = 8


async def serve_identity(
    path: Path,
    credentials: Callable[[], tuple[bytes, bytes]],
    way_in: Callable[[], str] | None = None,
) -> NoReturn:
    """`credentials` gives the host's current certificate and key, as PEM.

    With `way_in` the island is shared. All users then find a second socket, which adds that text.
    """
    # The loop's own threads may all be reading output from a file system that hangs.
    threads = ThreadPoolExecutor(_THREADS, "identity")

    def answer(uid: int) -> str:
        try:
            name = pwd.getpwuid(uid).pw_name
        except KeyError:
            return f"error Your uid {uid} has no name on this host, so no island can know you."
        try:
            return f"token {sign(name, uid, *credentials())}"
        except (OSError, CcsError) as error:
            return f"error This host cannot vouch for you: {error}"

    async def greet(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            uid = shared_sockets.peer_uid(writer.get_extra_info("socket"))
            # A slow directory service must not hold up the agent's heartbeat.
            line = await asyncio.get_running_loop().run_in_executor(threads, answer, uid)
            writer.write(f"{line}\n{way_in() if way_in else ''}".encode(errors="replace"))

    try:
        server = await asyncio.start_unix_server(greet, path, backlog=_BACKLOG)
        os.chmod(path, 0o666)
    except OSError as error:
        raise CcsError(f"The socket {path} cannot be made: {error.strerror or error}.") from error
    with contextlib.ExitStack() as servers:
        servers.callback(server.close)
        if way_in:
            address = shared_sockets.new_address(shared_sockets.ISLAND)
            public = await asyncio.start_unix_server(greet, address, backlog=_BACKLOG)
            servers.callback(public.close)
        while True:
            await asyncio.Event().wait()


def sign(user: str, uid: int, certificate: bytes, key: bytes) -> str:
    import jwt  # An agent on a personal island never needs it.

    chain = [base64.b64encode(ssl.PEM_cert_to_DER_cert(certificate.decode())).decode()]
    expires = int(time.time()) + IDENTITY_LIFETIME
    claims = {"sub": user, "uid": uid, "aud": IDENTITY_AUDIENCE, "exp": expires}
    return jwt.encode(claims, key, IDENTITY_ALGORITHM, headers={"x5c": chain})
