"""Says which quotas a request counts against. What no account owns is a quota for all the rest."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ccs.model.machine import Island
from ccs.model.notation import count


class Owned(NamedTuple):
    resource: str
    amount: int
    text: str


class Owners:
    def __init__(self, island: Island) -> None:
        self._homes = {partition.name: partition.home for partition in island.partitions}
        amounts: dict[tuple[str | None, str], dict[str, int]] = {}
        for quota in island.quotas:
            for resource, amount in ("cpus", quota.cpus), ("gpus", quota.gpus):
                if amount is not None:
                    amounts.setdefault((quota.partition, resource), {})[quota.account] = amount
        self._owned: list[tuple[str | None, dict[str, Owned], Owned]] = []
        for (partition, resource), by_account in amounts.items():
            rest = max(island.total(resource, partition) - sum(by_account.values()), 0)
            owned = {
                name: _owned(f"account {name} owns", amount, resource, partition)
                for name, amount in by_account.items()
            }
            unowned = _owned("the quotas of other accounts leave", rest, resource, partition)
            self._owned.append((partition, owned, unowned))

    def of(self, lineage: Sequence[str], partition: str | None) -> Iterator[Owned]:
        """Of an account and its ancestors, the nearest that has a quota counts."""
        for where, owned, unowned in self._owned:
            if where in (None, partition, self._homes.get(partition or "")):
                yield next((owned[name] for name in lineage if name in owned), unowned)


def _owned(who: str, amount: int, resource: str, partition: str | None) -> Owned:
    what = count(amount, "CPU" if resource == "cpus" else "GPU")
    return Owned(resource, amount, f"{who} {what}{f' in {partition}' if partition else ''}")
