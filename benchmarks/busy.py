"""Whether a live planner keeps fixed starts, and answers, while it takes in the largest array."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial

from benchmarks import sites
from benchmarks.figure import Figure, seconds, times

_SITE = """
[[partitions]]
name = "main"

[[nodes]]
names = "n[1-1000]"
partition = "main"
cpus = 64
memory = "256G"
agent = "emulated"
"""
_SECONDS = 20


def busy(scale: float) -> Iterator[Figure]:
    size = sites.scaled(100_000, scale)
    with sites.live_island(_SITE) as island, ThreadPoolExecutor() as pool:
        client, first = island.client(), math.ceil(time.time()) + 3
        client.submit(["sleep", "1d"], nodes=999, time="1d")
        instants = range(first, first + _SECONDS)
        fixed = [
            client.submit(["true"], time="1m", at=datetime.fromtimestamp(at, UTC))
            for at in instants
        ]
        held = [client.submit(["true"], time="1m", hold=True) for _ in range(4 * _SECONDS)]
        time.sleep(max(first - time.time(), 0))
        options = {"array": f"1-{size}", "cpus": 48, "time": "1h"}
        array = pool.submit(sites.timed, lambda: island.client().submit(["true"], **options))

        def often(call: object) -> list[float]:
            lengths = []
            while time.time() < instants[-1] and held:
                lengths.append(sites.timed(call))  # type: ignore[arg-type]
                time.sleep(0.25)
            return lengths

        cancels = pool.submit(often, lambda: client.cancel(held.pop()))
        listings = pool.submit(often, lambda: client.list(newest=20))
        late = []
        for job, at in zip(fixed, instants, strict=True):
            while client.get(job).state == "planned":
                time.sleep(0.05)
            late.append(time.time() - at)
        took, cancel, listing = array.result(), max(cancels.result()), max(listings.result())
        whole = [sites.timed(partial(island.ccs, "ls", *only)) for only in ([], ["--user=nobody"])]
    what = f"While an array of {size:,} is submitted to 1,000 shared nodes"
    yield Figure(f"{what}: its submit", "", seconds(took))
    yield Figure(
        "The same: the latest of 20 fixed starts", "1 s", seconds(max(late)), shortfall=max(late)
    )
    yield Figure("The same: the slowest cancel", "", seconds(cancel))
    yield Figure("The same: the slowest page of `ls`", "", seconds(listing))
    peer, ratio = f"with no rows: {seconds(whole[1])}", times(whole[0] / whole[1])
    yield Figure("One `ccs ls` process, while that array waits", "", seconds(whole[0]), peer, ratio)
