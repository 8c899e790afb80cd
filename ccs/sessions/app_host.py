"""A session's job: runs the app on a private socket, and registers once that answers."""

import asyncio
import contextlib
import json
import os
import secrets
import signal
import socket
import sys
import tempfile
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Any

from ccs.agent.job.shebang import interpreter
from ccs.sessions import streams
from ccs.sessions.registration import MARK, REPEAT_BYTES, Registration

VARIABLE = "CCS_SESSION"
ARGUMENTS = ("-P", "-m", "ccs.sessions.host")


@dataclass(frozen=True, slots=True)
class HostSettings:
    """The app host's settings. They go in the environment, since command lines are public."""

    script: str
    document: dict[str, Any]
    path: str
    patience: int
    """Seconds for the app to come up."""
    identity: str = ""
    """If set, a port with TLS leads to the socket."""
    starter: str = ""
    """The host of the gateway. If the job runs there too, that port is on loopback."""

    def variables(self) -> dict[str, str]:
        return {VARIABLE: json.dumps(asdict(self))}


class _Log:
    """The app's output, without its secret, and with the registration never far from the end."""

    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()
        self._registration = b""
        self._since = 0

    def register(self, registration: Registration) -> None:
        self._registration, self._since = registration.line().encode(), 0
        self._write(self._registration)

    async def take_from(self, output: asyncio.StreamReader) -> None:
        while not output.at_eof():
            try:
                line = await output.readuntil()
            except asyncio.IncompleteReadError as end:
                line = end.partial
            except asyncio.LimitOverrunError:
                line = await output.read(REPEAT_BYTES)
            if line:
                self._add(line.removesuffix(b"\n") + b"\n")

    def _add(self, line: bytes) -> None:
        self._write(line.replace(self._secret, b"...").replace(MARK.encode(), b"... "))
        self._since += len(line)
        if self._since > REPEAT_BYTES:
            self._write(self._registration)
            self._since = 0

    def _write(self, data: bytes) -> None:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


async def _serve(settings: HostSettings, directory: Path) -> int:
    secret, address = secrets.token_hex(32), str(directory / "app.sock")
    loop, log = asyncio.get_running_loop(), _Log(secret)
    # The cluster signals the app too. We stay to clear up after it.
    loop.add_signal_handler(signal.SIGTERM, lambda: None)
    # With asyncio's own pipe, `wait` would also wait for whatever has inherited it.
    pipe, output = os.pipe(), asyncio.StreamReader(REPEAT_BYTES)
    with open(pipe[0], "rb") as ours, open(pipe[1], "wb") as theirs:
        reading, _ = await loop.connect_read_pipe(
            lambda: asyncio.StreamReaderProtocol(output), ours
        )
        logging = asyncio.create_task(log.take_from(output))
        variables = {"CCS_SESSION_SOCKET": address, "CCS_SESSION_SECRET": secret}
        app = await _start(settings, directory, variables, theirs)
        theirs.close()
        deadline, is_late = loop.time() + settings.patience, False
        while app.returncode is None and not _answers(address):
            if is_late := loop.time() > deadline:
                app.kill()
                break
            await asyncio.sleep(0.05)
        if app.returncode is None and not is_late:
            host, port = await _listen(settings, address) if settings.identity else ("", 0)
            python, attempt = sys.executable, int(os.environ.get("CCS_ATTEMPT", 1))
            log.register(Registration(secret, address, settings.path, python, attempt, host, port))
        status = await app.wait()
        await asyncio.wait([logging], timeout=1)
        reading.close()
    if is_late:
        print(f"The app did not listen on $CCS_SESSION_SOCKET within {settings.patience} s.")
    return status if status >= 0 else 128 - status


async def _start(
    settings: HostSettings, directory: Path, variables: dict[str, str], output: IO[bytes]
) -> asyncio.subprocess.Process:
    (directory / "run").write_bytes(os.fsencode(settings.script))
    (directory / "input").write_text(json.dumps(settings.document))
    with (directory / "input").open() as document:
        return await asyncio.create_subprocess_exec(
            *interpreter(os.fsencode(settings.script)),
            directory / "run",
            stdin=document,
            stdout=output,
            stderr=output,
            env=os.environ | variables | {"CCS_PYTHON": sys.executable},
        )


def _answers(address: str) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        return probe.connect_ex(address) == 0


async def _listen(settings: HostSettings, address: str) -> tuple[str, int]:
    async def pass_on(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
            from_app, to_app = await asyncio.open_unix_connection(address)
            with contextlib.closing(to_app):
                await streams.until_one_ends(
                    streams.copy(reader, to_app), streams.copy(from_app, writer)
                )

    host = socket.gethostname()
    host, interface = ("127.0.0.1",) * 2 if host == settings.starter else (host, "0.0.0.0")
    context = streams.tls(settings.identity, server=True)
    server = await asyncio.start_server(pass_on, interface, 0, ssl=context)
    return host, server.sockets[0].getsockname()[1]


def main() -> int:
    settings = HostSettings(**json.loads(os.environ.pop(VARIABLE)))
    # Not TMPDIR, which may be too long for a socket's name.
    with tempfile.TemporaryDirectory(prefix="ccs-session-", dir="/tmp") as directory:
        try:
            return asyncio.run(_serve(settings, Path(directory)))
        except OSError as error:
            print(f"The app cannot run: {error}.")
            return 126


if __name__ == "__main__":
    sys.exit(main())
