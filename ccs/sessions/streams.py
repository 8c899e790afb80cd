"""Joining connections, and the TLS with which a job on a foreign cluster is reached."""

import asyncio
import contextlib
import ssl
import tempfile
from collections.abc import Awaitable
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

Stream: TypeAlias = tuple[asyncio.StreamReader, asyncio.StreamWriter]

PIECE = 2**16


async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(PIECE):
        writer.write(data)
        await writer.drain()


async def until_one_ends(*directions: Awaitable[None]) -> None:
    tasks = [asyncio.ensure_future(direction) for direction in directions]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        for task in tasks:
            with contextlib.suppress(OSError, EOFError, asyncio.CancelledError):
                await task


def new_identity() -> str:
    """Make a key and certificate for one session. Both ends have them, and trust nothing else."""
    from cryptography import x509
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

    key, now = Ed25519PrivateKey.generate(), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=ccs session")
    first, last = now - timedelta(days=1), now + timedelta(days=3650)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, first, last)
    certificate = draft.sign(key, None).public_bytes(formats.Encoding.PEM)
    plain = formats.NoEncryption()
    private = key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.PKCS8, plain)
    return (certificate + private).decode()


def tls(identity: str, *, server: bool) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if server else ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.check_hostname = False
    context.verify_mode = ssl.CERT_REQUIRED
    with tempfile.NamedTemporaryFile("w") as file:  # ssl takes a key only from a file.
        file.write(identity)
        file.flush()
        context.load_cert_chain(file.name)
        context.load_verify_locations(file.name)
    return context
