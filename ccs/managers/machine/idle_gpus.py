"""Adds up the idle GPUs of each attempt over its nodes, as news for the planning manager."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from ccs.managers.machine.agent_link import AgentLink, Key, key_of
from ccs.rpc.internal import work_pb2 as pb


@dataclass(slots=True)
class _Reports:
    gpus: dict[AgentLink, int] = field(default_factory=dict)
    repeated: set[AgentLink] = field(default_factory=set)
    """The agents that have repeated their number since the last news."""


class IdleGpus:
    def __init__(self, on_news: Callable[[], None]) -> None:
        self._on_news = on_news
        self._reports: dict[Key, _Reports] = {}
        self._new: set[Key] = set()

    @property
    def has_news(self) -> bool:
        return bool(self._new)

    def on_report(self, link: AgentLink, entries: Iterable[pb.Idle]) -> None:
        """A repeat can end a job, so it is passed on only once all its agents have confirmed it."""
        for entry in entries:
            if (key := key_of(entry.attempt)) not in link.running:
                continue
            reports = self._reports.setdefault(key, _Reports())
            has_changed = reports.gpus.get(link) != entry.gpus
            reports.gpus[link] = entry.gpus
            reports.repeated.add(link)
            if has_changed or len(reports.repeated) == len(reports.gpus):
                reports.repeated.clear()
                self._new.add(key)
                self._on_news()

    def drop(self, link: AgentLink, keys: Iterable[Key]) -> None:
        """Stop counting an agent's GPUs, since it has gone or the attempts have ended there."""
        for key in keys:
            if reports := self._reports.get(key):
                reports.gpus.pop(link, None)
                reports.repeated.discard(link)
                if not reports.gpus:
                    del self._reports[key]
                    self._new.discard(key)

    def repeat_all(self) -> None:
        self._new = set(self._reports)

    def take_news(self) -> list[pb.Idle]:
        keys, self._new = sorted(self._new), set()
        totals = (min(sum(self._reports[key].gpus.values()), 2**31) for key in keys)
        return [
            pb.Idle(attempt=pb.Attempt(id=id, number=number), gpus=gpus)
            for (id, number, _), gpus in zip(keys, totals, strict=True)
        ]
