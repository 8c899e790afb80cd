"""The plan as JSON for the canvas, shared by all tabs, and asked of the island sparingly.

The planning thread answers each question, and a move of ordinary slots is no event to wait for. So
the feed asks again only after many times as long as the last answer took.
"""

import asyncio
import gzip
import hashlib
import json
import math
import time
from dataclasses import dataclass

from ccs.client.aio import AsyncClient
from ccs.client.results import Bar, Firmness, Node, Partition, Plan
from ccs.model.terms import Kind
from ccs.web.plan_layout import bands_of, rows_of, until_evicted

MOST_BARS = 20_000

_LEAST_PAUSE_SECONDS = 0.8
_PAUSE_FACTOR = 20
_URGENT_PAUSE_FACTOR = 2


@dataclass(frozen=True, slots=True)
class PlanSnapshot:
    body: bytes
    """The JSON, compressed with gzip."""
    tag: str
    reach: float
    """A request for a later time than this needs a new snapshot."""
    skew: float
    """How far the island's clock is ahead."""
    made: float
    took: float


class PlanFeed:
    def __init__(self, client: AsyncClient) -> None:
        self._client = client
        self._lock = asyncio.Lock()
        self._last: PlanSnapshot | None = None
        self._wanted = 0
        self._is_outdated = False

    def outdate(self) -> None:
        """Refresh soon, since the user has changed something and expects to see it."""
        self._is_outdated = True

    async def snapshot(self, until: int) -> PlanSnapshot:
        """Return a snapshot with the bars that start before `until`, or the first ones for 0."""
        self._wanted = max(self._wanted, until)
        async with self._lock:
            if last := self._last:
                is_urgent = self._is_outdated or until > last.reach
                pause = max(_LEAST_PAUSE_SECONDS, _PAUSE_FACTOR * last.took)
                pause = _URGENT_PAUSE_FACTOR * last.took if is_urgent else pause
                if time.monotonic() < last.made + pause:
                    return last
            wanted, self._wanted, self._is_outdated = max(self._wanted, until), 0, False
            self._last = await self._ask(wanted)
            return self._last

    async def _ask(self, until: int) -> PlanSnapshot:
        island = await self._client.island()
        skew = island.now.timestamp() - time.time()
        until += max(0, int(until - island.now.timestamp())) // 2  # Fetch more, for panning.
        began = time.monotonic()
        plan = await self._client.plan(until or None, most_bars=MOST_BARS if until else 0)
        nodes = await self._client.nodes()
        took = time.monotonic() - began
        body = await asyncio.to_thread(_encode, plan, nodes, island.partitions)
        reach: float = math.inf
        if plan.omitted and until:
            reach = math.inf if plan.complete_until else until
        elif plan.complete_until:
            reach = plan.complete_until.timestamp()
        tag = f'"{hashlib.sha256(body).hexdigest()[:20]}"'
        return PlanSnapshot(body, tag, reach, skew if abs(skew) > 2 else 0, time.monotonic(), took)


def _encode(plan: Plan, nodes: list[Node], partitions: tuple[Partition, ...]) -> bytes:
    rows = rows_of(nodes, partitions)
    bars = until_evicted(plan.bars, rows, plan.now)
    placed = sorted(bands_of(bars, rows, plan.now), key=lambda pair: _layer(pair[0]))
    document = {
        "rows": [
            {
                "name": row.node.name,
                "partition": row.node.partition,
                "top": row.top,
                "height": row.height,
                "lanes": row.lanes,
                "down": None if row.node.up else row.node.reason or "down",
            }
            for row in rows
        ],
        "bars": [_bar(bar, bands) for bar, bands in placed],
        "omitted": plan.omitted,
        "end": plan.end and plan.end.timestamp(),
        "completeUntil": plan.complete_until and plan.complete_until.timestamp(),
        "busy": sum(node.cpus_used for node in nodes) / max(1, sum(node.cpus for node in nodes)),
    }
    return gzip.compress(json.dumps(document, separators=(",", ":")).encode(), 1, mtime=0)


def _layer(bar: Bar) -> tuple[bool, bool, bool]:
    """Where bars overlap, the firmer one is painted over the other."""
    return (
        bar.inside is not None,
        bar.firmness is not Firmness.BACKGROUND,
        bar.firmness is not Firmness.ORDINARY,
    )


def _bar(bar: Bar, bands: list[float]) -> dict[str, object]:
    is_special = bar.firmness in (Firmness.TENTATIVE, Firmness.MAINTENANCE)
    is_reserved = bar.kind is Kind.RESERVATION and not is_special
    rare = {
        "inside": bar.inside,
        "mayMove": bar.firmness in (Firmness.GUARANTEED, Firmness.ORDINARY, Firmness.TENTATIVE),
        "gpus": sum((part.gpu_fraction or part.gpus) * len(part.nodes) for part in bar.parts),
        "lead": bar.lead.total_seconds(),
        "trail": bar.trail.total_seconds(),
    }
    return {
        "ref": bar.ref,
        "name": bar.name,
        "user": bar.user,
        "style": Firmness.FIXED if is_reserved else bar.firmness,
        "start": int(bar.start.timestamp()),
        "end": int(bar.end.timestamp()),
        "nodes": sum(len(part.nodes) for part in bar.parts),
        "cpus": sum(part.cpus * len(part.nodes) for part in bar.parts),
        "bands": bands,
    } | {key: value for key, value in rare.items() if value}
