"""Reads how the island is shared: limits, classes of service, and quotas."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ccs.config.schema import IslandTable, LimitKeys
from ccs.config.values import keyed, suggestion
from ccs.model.errors import InvalidInput
from ccs.model.machine import Island, Limit, Partition, Qos, Quota

_LIMIT_KEYS = set(LimitKeys.model_fields)


def read_limits(table: IslandTable, partitions: Iterable[Partition]) -> tuple[Limit, ...]:
    """A limit in a class of service applies to each user's work in that class."""
    limits, names = [], [partition.name for partition in partitions]
    for key, limit in keyed("limits", table.limits):
        if limit.partition != "*":
            _check_name(f"{key}.partition", limit.partition, "partitions", names)
        if limit.qos != "*":
            _check_name(f"{key}.qos", limit.qos, "qos", [qos.name for qos in table.qos])
        if limit.model_fields_set.isdisjoint(_LIMIT_KEYS):
            raise InvalidInput(f"{key}: It limits nothing. Add a line such as max_cpus = 64.")
        limits.append(Limit(**limit.model_dump()))
    for qos in table.qos:
        if qos.model_fields_set & _LIMIT_KEYS:
            limits.append(Limit(user="*", qos=qos.name, **qos.model_dump(include=_LIMIT_KEYS)))
    return tuple(limits)


def read_qos(table: IslandTable) -> tuple[Qos, ...]:
    classes: dict[str, Qos] = {}
    for key, it in keyed("qos", table.qos):
        if it.name in classes:
            raise InvalidInput(f'{key}.name: "{it.name}" is there twice.')
        if it.name == "*":
            raise InvalidInput(f'{key}.name: In [[limits]], "*" means every class. Choose a word.')
        users, accounts = frozenset(it.users), frozenset(it.accounts)
        classes[it.name] = Qos(it.name, it.priority, it.preemptible, users, accounts)
    return tuple(classes.values())


def read_quotas(table: IslandTable, island: Island) -> tuple[Quota, ...]:
    quotas: dict[tuple[str, str | None], Quota] = {}
    owned: Counter[tuple[str, str | None]] = Counter()
    for key, it in keyed("quotas", table.quotas):
        names = [partition.name for partition in island.partitions]
        _check_name(f"{key}.partition", it.partition, "partitions", names)
        if it.account == "*":
            raise InvalidInput(f"{key}.account: Name one account. Each needs a table of its own.")
        if (it.account, it.partition) in quotas:
            raise InvalidInput(f'{key}.account: "{it.account}" has a quota there already.')
        if it.cpus is None and it.gpus is None:
            raise InvalidInput(f"{key}: It owns nothing. Add a line such as gpus = 8.")
        for resource in (name for name in ("cpus", "gpus") if getattr(it, name) is not None):
            for other in (where for name, where in owned if name == resource):
                _check_apart(f"{key}.{resource}", island, it.partition, other)
            owned[resource, it.partition] += getattr(it, resource)
            total, there = owned[resource, it.partition], island.total(resource, it.partition)
            if total > there:
                raise InvalidInput(
                    f"{key}.{resource}: With it the quotas add up to {total:,}, but "
                    f"{_place(it.partition)} has {there:,}. Lower them, or no account could be "
                    "sure of its own."
                )
        quotas[it.account, it.partition] = Quota(**it.model_dump())
    return tuple(quotas.values())


def _check_apart(key: str, island: Island, one: str | None, other: str | None) -> None:
    """Quotas are counted place by place, so what nobody owns in one could be owned in the other."""
    places = ({None, node.partition, *node.also_in} for node in island.nodes)
    if one != other and any({one, other} <= it for it in places):
        raise InvalidInput(
            f"{key}: It is for {_place(one)}, which shares nodes with an earlier quota for "
            f"{_place(other)}. Give both the same partition, or ones that do not overlap."
        )


def _place(partition: str | None) -> str:
    return f"partition {partition}" if partition else "the island"


def _check_name(key: str, name: str | None, tables: str, names: Sequence[str]) -> None:
    if name is not None and name not in names:
        hint = suggestion(name, names) if names else "Add one."
        raise InvalidInput(f'{key}: No [[{tables}]] table has the name "{name}". {hint}')
