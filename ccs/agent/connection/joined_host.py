"""A joined host's side of the network: it finds the head, and keeps its lease and certificate."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import AsyncIterator, Callable
from typing import NoReturn

import grpc

from ccs.agent.connection import membership
from ccs.agent.connection.uplink import Uplink
from ccs.agent.node.runner import Runner
from ccs.config.home import Home, write_atomically
from ccs.config.snapshot import to_json
from ccs.model.errors import CcsError, Refused, Unauthenticated
from ccs.model.head import Port
from ccs.model.machine import Island
from ccs.model.time import HOUR
from ccs.rpc import certificates
from ccs.rpc.channels import aio_channel
from ccs.rpc.errors import error_from
from ccs.rpc.internal import agent_pb2 as pb
from ccs.rpc.internal.agent_pb2_grpc import RemoteFleetStub
from ccs.rpc.internal.joining_pb2_grpc import JoiningStub
from ccs.rpc.keys import Keys, read

log = logging.getLogger(__name__)

_DELAY_SECONDS = 1
_DIAL_SECONDS = 10
"""After this time the agent dials again, with the newest certificate and fresh DNS answers."""
_RENEW_AGAIN_SECONDS = 5


class _OlderEpoch(CcsError):
    pass


class JoinedHost:
    def __init__(self, home: Home, runner: Runner, on_view: Callable[[Island], None]) -> None:
        self._home = home
        self._keys = Keys(home)
        self._runner = runner
        self._on_view = on_view
        self._view = home.view()
        self._epoch = 0
        self._lease_until = 0.0
        self._contact = ""
        self._note_contact("")

    async def stay_attached(self) -> NoReturn:
        tried = None
        while True:
            try:
                async with self._dial(delayed=tried) as (tried, channel):
                    self._epoch = membership.newest_epoch(self._home)  # A new join resets it.
                    uplink = Uplink(self._runner)
                    stream = RemoteFleetStub(channel).Attach(uplink.batches())
                    await uplink.serve(stream, functools.partial(self._admit, tried))
            except TimeoutError:
                log.warning("No head answers at %s.", ", ".join(self._endpoints(Port.AGENTS)))
            except _OlderEpoch as error:
                log.warning("%s", error)
            except grpc.RpcError as error:
                self._on_error(error_from(error))
            if self._contact:
                log.info("Lost the head. Jobs run on, and the agent dials again.")
                self._note_contact("")
                tried = None

    async def keep_certified(self) -> NoReturn:
        while True:
            due = certificates.seconds_to_renewal(read(self._keys.certificate))
            if due > 0:
                await asyncio.sleep(min(due, HOUR))  # The clock may be set meanwhile.
            else:
                await self._renew()
                await asyncio.sleep(_RENEW_AGAIN_SECONDS)

    @contextlib.asynccontextmanager
    async def _dial(self, delayed: str | None) -> AsyncIterator[tuple[str, grpc.aio.Channel]]:
        """Dial all heads at once, since only one listens. The head that just failed starts late."""

        async def ready(endpoint: str) -> str:
            await asyncio.sleep(_DELAY_SECONDS * (endpoint == delayed))
            await channels[endpoint].channel_ready()
            return endpoint

        authority, identity = read(self._keys.authority), self._keys.identity()
        channels = {
            endpoint: aio_channel(endpoint, internal=True, authority=authority, identity=identity)
            for endpoint in self._endpoints(Port.AGENTS)
        }
        racing = [asyncio.create_task(ready(endpoint)) for endpoint in channels]
        try:
            try:
                winner = await next(iter(asyncio.as_completed(racing, timeout=_DIAL_SECONDS)))
            finally:
                for task in racing:
                    task.cancel()
            for endpoint in channels.keys() - {winner}:
                await channels.pop(endpoint).close()
            yield winner, channels[winner]
        finally:
            for channel in channels.values():
                await channel.close()

    def _admit(self, endpoint: str, message: pb.ToAgent) -> None:
        if message.epoch < self._epoch:
            raise _OlderEpoch(
                f"The head at {endpoint} is of epoch {message.epoch}, and one of {self._epoch} has "
                "been here. If its store is a new one, run `ccs agent join` here again."
            )
        if message.epoch > self._epoch:
            write_atomically(self._home.newest_epoch, str(message.epoch))
            self._epoch = message.epoch
        if abs(message.lease_until - self._lease_until) > 0.1:  # Write once for a burst.
            self._lease_until = message.lease_until
            self._runner.set_lease(message.lease_until)
        if message.view and message.view != to_json(self._view):
            self._view = membership.save_view(self._home, message.view)
            self._on_view(self._view)
        if not self._contact:
            log.info("Attached to %s, in epoch %d.", endpoint, self._epoch)
            self._note_contact(endpoint)

    def _on_error(self, error: CcsError) -> None:
        """Handle a head's error. If the certificate is due, renewal decides whether to give up."""
        is_due = certificates.seconds_to_renewal(read(self._keys.certificate)) <= 0
        if isinstance(error, Unauthenticated) and not is_due:
            self._give_up(error)
        if isinstance(error, Refused):  # An upgrade mends a version mismatch, so keep dialling.
            log.error("%s", error)

    def _give_up(self, revocation: Unauthenticated) -> NoReturn:
        for attempt in list(self._runner.running):
            self._runner.kill(attempt)
        raise revocation

    def _note_contact(self, endpoint: str) -> None:
        self._contact = endpoint
        with contextlib.suppress(CcsError):  # The disk may be full; only `ccs status` needs this.
            write_atomically(self._home.contact, endpoint, durable=False)

    async def _renew(self) -> None:
        asked = membership.renewal(self._keys)
        for endpoint in self._endpoints(Port.JOINING):
            async with aio_channel(endpoint, authority=read(self._keys.authority)) as channel:
                try:
                    answer = await JoiningStub(channel).Renew(asked, timeout=_DIAL_SECONDS)
                except grpc.RpcError as error:
                    if isinstance(refusal := error_from(error), Unauthenticated):
                        self._give_up(refusal)
                    continue
            write_atomically(self._keys.certificate, answer.certificate)
            log.info("Renewed the certificate.")
            return
        log.warning("No head renews the certificate at %s.", self._endpoints(Port.JOINING))

    def _endpoints(self, port: Port) -> list[str]:
        return self._view.head.endpoints(port)
