"""The scripts of the `ccs` launcher."""

import collections
from collections.abc import Sequence
from typing import Any

from ccs.client.client import Client
from ccs.client.results import Record
from ccs.launchers.jobs import JobState, JobStatus, Order
from ccs.launchers.script import Options, main
from ccs.model.states import State

_PASSED_ON = ("partition", "account")
_LOG_PIECES = 2


def _client(options: Options) -> Client:
    return Client(options.get("island"))


def start(order: Order, options: Options) -> str:
    terms = terms_of(order)
    terms.update({key: options[key] for key in _PASSED_ON if key in options})
    with _client(options) as client:
        job = client.submit(
            order.command,
            chdir=order.directory,
            output=order.output.replace("%", "%%"),
            env=order.environment,
            **terms,
        )
    return str(job.id)


def terms_of(order: Order) -> dict[str, Any]:
    """As the SDK's options: a diffuse request, where the order leaves a choice."""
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
        records = client.list(*ids, all=True) if ids else []
    return {str(record.id): status_of(record) for record in records}


def status_of(record: Record) -> JobStatus:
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
