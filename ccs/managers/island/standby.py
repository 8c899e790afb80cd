"""Waits until this host is the head, and notices when it no longer is."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from ccs.config.home import Home, boot_time
from ccs.model.errors import Unreachable
from ccs.store.errors import Deposed
from ccs.store.lease import LEASE_SECONDS, Lease

log = logging.getLogger(__name__)

T = TypeVar("T")

_LOOK_SECONDS = 0.5
_RENEW_SECONDS = 1


@asynccontextmanager
async def leading(
    home: Home,
    url: str,
    on_renewal: Callable[[int, float], None],
    on_wait: Callable[[str, str], None] = lambda role, detail: None,
) -> AsyncIterator[int]:
    """Yields the epoch. If the lease is lost, the block is cancelled and Deposed is raised.

    `on_renewal` gets the epoch, and the time on CLOCK_BOOTTIME before which no other host can be
    the head. While this host waits, `on_wait` gets its role, and the reason for that role.
    """
    lease = Lease(home, url, home.island().name)
    epoch, until = await _take(lease, on_wait)
    log.info("This host is the head, in epoch %d.", epoch)
    on_renewal(epoch, until)
    try:
        async with asyncio.timeout(None) as tenure:

            def end(_: object) -> None:
                tenure.reschedule(0)

            keeping = asyncio.create_task(_keep(lease, until, lambda at: on_renewal(epoch, at)))
            keeping.add_done_callback(end)
            try:
                yield epoch
            finally:
                keeping.remove_done_callback(end)
                if keeping.cancel():  # Release the lease, so that a standby need not wait.
                    with suppress(Unreachable, TimeoutError):
                        await asyncio.wait_for(_in_thread(lambda: lease.renew(0)), _RENEW_SECONDS)
    except TimeoutError:
        if not tenure.expired():
            raise
        raise Deposed from keeping.exception()


async def _take(lease: Lease, on_wait: Callable[[str, str], None]) -> tuple[int, float]:
    said = None
    while True:
        try:
            until = boot_time() + LEASE_SECONDS
            if epoch := await _in_thread(lease.take):
                return epoch, until
            role, detail = "standby", f"The head is {await _in_thread(lease.holder)}."
        except Unreachable as error:
            role, detail = "waiting", str(error)
        on_wait(role, detail)
        if detail != said:
            said = detail
            log.info("Standing by. %s", detail)
        await asyncio.sleep(_LOOK_SECONDS)


async def _keep(lease: Lease, until: float, on_renewal: Callable[[float], None]) -> None:
    """Renew the lease until it is lost. A head that is cut off from the database steps down."""
    while True:
        await asyncio.sleep(_RENEW_SECONDS)
        began = boot_time()
        try:
            # The lease may have survived a pause of this process, so always try once.
            async with asyncio.timeout(max(until - began, _RENEW_SECONDS)):
                if not await _in_thread(lease.renew):
                    return log.error("Another host has taken the lease.")
        except TimeoutError:
            return log.error("The lease has run out, as the database is silent.")
        except Unreachable as error:
            if boot_time() >= until:
                return log.error("The lease has run out. %s", error)
            log.warning("%s", error)
        else:
            until = began + LEASE_SECONDS
            on_renewal(until)


async def _in_thread(function: Callable[[], T]) -> T:
    """Like `asyncio.to_thread`, but a call that hangs does not keep the process from ending."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(future)
