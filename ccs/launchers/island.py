"""The scripts of the `ccs` launcher."""

import collections
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from ccs.client.client import Client
from ccs.client.results import Partition, Record
from ccs.launchers.jobs import OPEN_ENDED, JobState, JobStatus, Order
from ccs.launchers.script import Options, main
from ccs.model.errors import Refused
from ccs.model.states import State
from ccs.model.time import MINUTE

_PASSED_ON = ("partition", "account")
_LOG_PIECES = 2


def _client(options: Options) -> Client:
    return Client(options.get("island"))


def start(order: Order, options: Options) -> str:
    def submit(terms: dict[str, Any], environment: dict[str, str]) -> int:
        terms.update({key: options[key] for key in _PASSED_ON if key in options})
        output = order.output.replace("%", "%%")
        return client.submit(
            order.command, chdir=order.directory, output=output, env=environment, **terms
        ).id

    with _client(options) as client:
        partitions = usable(client.island().partitions, options.get("partition"))
        return submit_order(order, partitions, submit)


def usable(partitions: Sequence[Partition], name: str | None) -> Sequence[Partition]:
    """Return the named partition, or else all. The island will refuse an unknown name."""
    return [each for each in partitions if each.name == name] or partitions


def submit_order(
    order: Order,
    partitions: Sequence[Partition],
    submit: Callable[[dict[str, Any], dict[str, str]], int],
) -> str:
    """Submit an order. `submit` takes SDK options and variables, and returns the job's id."""
    terms, environment = _terms_of(order), dict(order.environment)
    if not order.open_ended:
        return str(submit(terms, environment))
    environment[OPEN_ENDED] = "1"
    default = int(min(each.default_time for each in partitions).total_seconds())
    if order.background or order.seconds <= max(default, MINUTE):
        del terms["time"]
        return str(submit(terms, environment))
    # A job without a time is sure only of the default, and this work is known to need more.
    longest = int(max(each.max_time for each in partitions).total_seconds())
    extensions = {"extend": default, "extensions": longest // default}
    try:
        return str(submit(terms | extensions, environment))
    except Refused:  # A budget must cover all extensions in advance.
        return str(submit(terms, environment))


def _terms_of(order: Order) -> dict[str, Any]:
    """Translate an order to SDK options, with ranges where the order leaves a choice."""
    terms: dict[str, Any] = {"name": order.name, "nodes": order.nodes, "time": order.most_seconds}
    if order.nodes > 1:
        terms["tasks"] = order.nodes * order.cpus
    elif order.most_cpus > order.cpus:
        terms["cpus"] = f"{order.cpus}-{order.most_cpus}"
    else:
        terms["cpus"] = order.cpus
    if order.seconds < order.most_seconds and not order.background:
        terms["time"] = (order.seconds, order.most_seconds)
    terms |= {"mem": order.memory_mib, "gpus_per_node": order.gpus, "exclude": order.exclude}
    terms |= {"background": order.background, "on": order.on, "at": order.at}
    return {option: value for option, value in terms.items() if value}


def status(ids: Sequence[str], options: Options) -> dict[str, JobStatus]:
    with _client(options) as client:
        return statuses_of(
            client.list(*ids, all=True) if ids else [],
            client.island().partitions,
            lambda most: client.list(states=[State.PLANNED], newest=most),
        )


def statuses_of(
    records: Sequence[Record],
    partitions: Sequence[Partition],
    waiting: Callable[[int], Sequence[Record]],
) -> dict[str, JobStatus]:
    """Return the jobs' statuses. `waiting(n)` lists up to n planned requests of any user."""
    found = {str(record.id): _status_of(record) for record in records}
    latest_ends = {
        str(record.id): int((record.start + partition.max_time).timestamp())
        for record in records
        for partition in partitions
        if record.state is State.RUNNING and record.start and record.partition == partition.name
        if datetime.now(UTC) > record.start + partition.default_time
    }
    if latest_ends and all(str(each.id) in found for each in waiting(len(found) + 1)):
        for id, end in latest_ends.items():
            found[id] = replace(found[id], extensible_until=end)
    return found


def _status_of(record: Record) -> JobStatus:
    if record.state.is_final:
        return JobStatus(JobState.ENDED, message=record.reason or "")
    if record.state is State.RUNNING:
        return JobStatus(JobState.RUNNING, cpus=record.cpus)
    start = None if record.start is None else int(record.start.timestamp())
    return JobStatus(JobState.PENDING, start, record.reason or "")


def terminate(ids: Sequence[str], options: Options) -> None:
    with _client(options) as client:
        client.withdraw(*ids)


def log(id: str, options: Options) -> str:
    with _client(options) as client:
        return b"".join(collections.deque(client.output(id), _LOG_PIECES)).decode(errors="replace")


def nodes(options: Options) -> list[dict[str, Any]]:
    with _client(options) as client:
        return nodes_of(client)


def nodes_of(client: Client) -> list[dict[str, Any]]:
    return [
        {
            "name": node.name,
            "partitions": [node.partition, *node.also_in],
            "features": list(node.features),
            "up": node.up and not node.drained,
            "cpus": node.cpus,
            "free_cpus": node.cpus - node.cpus_used,
            "memory_mib": node.memory_mib,
            "gpus": len(node.gpus),
        }
        for node in client.nodes()
    ]


def extend(id: str, seconds: int, options: Options) -> None:
    with _client(options) as client:
        client.extend(id, seconds)


if __name__ == "__main__":
    main(start, status, terminate, log, nodes=nodes, extend=extend)
