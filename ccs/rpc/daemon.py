"""The frame around every daemon's `main`: logging, the lock and signal handling."""

import asyncio
import contextlib
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

from ccs.config.home import Home
from ccs.config.locks import Lock
from ccs.logs import log_to
from ccs.model.errors import CcsError

log = logging.getLogger(__name__)

_BEAT_SECONDS = 1


def run_daemon(name: str, main: Callable[[Home], Coroutine[Any, Any, None]]) -> NoReturn:
    """Run `main` as the only daemon of that name in the home that the first argument names.

    A CcsError ends it with EX_CONFIG and one last line in the log, which `ccs up` passes on.
    """
    if len(sys.argv) < 2:
        sys.exit("`ccs up` starts this daemon, and gives it the island's directory.")
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    # gRPC's fork handlers can deadlock. Its C core sees this, and os.environ does not.
    os.putenv("GRPC_ENABLE_FORK_SUPPORT", "0")
    # A signal ignored by nohup or `&` would stay ignored in every job. A handler is reset at exec.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGCHLD):
        if signal.getsignal(number) is signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    # A plan is millions of long-lived objects, and each full collection stops the daemon.
    gc.freeze()
    gc.set_threshold(50_000)
    status = 0
    try:
        home = Home(sys.argv[1])
        home.prepare()
        home.make_room()
        log_to(home.log(name))
        lock = Lock(home, name)
        if not lock.take():
            raise CcsError(f"{name} already runs in {home.path}.")
        log.info("Started as pid %d.", os.getpid())
        asyncio.run(_until_stopped(main, home, lock))
        log.info("Stopped.")
    except* CcsError as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        log.error("%s", " ".join(str(error).splitlines()))
        status = os.EX_CONFIG
    sys.exit(status)


async def _until_stopped(
    main: Callable[[Home], Coroutine[Any, Any, None]], home: Home, lock: Lock
) -> None:
    task = asyncio.create_task(main(home))
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    while not task.done():
        if not home.state.exists():
            log.warning("%s was deleted.", home.path)
            task.cancel()
        elif lock.is_deleted:
            # Nobody can find this process now, and a second one could start beside it.
            log.warning("Something emptied /tmp. Starting again, with a new lock and socket.")
            start_over()
        lock.beat()
        await asyncio.wait([task], timeout=_BEAT_SECONDS)
    with contextlib.suppress(asyncio.CancelledError):
        await task


def start_over() -> NoReturn:
    """Replace this process with a new daemon of the same kind, with the same pid."""
    os.execv(sys.executable, sys.orig_argv)
