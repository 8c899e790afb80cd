"""Shuts down an auto-started island once it has been idle for long enough.

Its lease is a file that says for how many seconds it may be empty. `ccs up` removes the lease.
"""

import asyncio
import contextlib

import grpc

from ccs.config.home import Home
from ccs.config.locks import StartMutex
from ccs.rpc.channels import aio_channel
from ccs.rpc.v1.island_pb2 import ListRecordsRequest
from ccs.rpc.v1.island_pb2_grpc import IslandServiceStub

_LOOKS_PER_LEASE = 10


async def until_long_empty(home: Home) -> None:
    """Return when the lease has run out, holding the start mutex so that the next start waits."""
    mutex = StartMutex(home)
    last_sequence, quiet_looks = None, 0
    with contextlib.suppress(FileNotFoundError):
        while True:
            await asyncio.sleep(float(home.lease.read_text()) / _LOOKS_PER_LEASE)
            sequence = await _sequence_if_empty(home)
            quiet = sequence is not None and sequence == last_sequence
            quiet &= not home.campaigns_wanted.exists()
            last_sequence, quiet_looks = sequence, quiet_looks + 1 if quiet else 0
            if quiet_looks >= _LOOKS_PER_LEASE and mutex.take(wait=False):
                if home.lease.exists():
                    return
                mutex.release()
    await asyncio.Event().wait()


async def _sequence_if_empty(home: Home) -> int | None:
    """Return the last event's number if the island is empty. It reveals jobs between checks."""
    async with aio_channel(home.address("access")) as channel:
        try:
            listing = await IslandServiceStub(channel).ListRecords(
                ListRecordsRequest(page_size=1), timeout=10
            )
        except grpc.RpcError:
            return None
    return None if listing.records else listing.sequence
