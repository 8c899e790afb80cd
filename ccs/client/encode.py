"""The SDK's arguments as the API's messages."""

import os
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace

from google.protobuf.timestamp_pb2 import Timestamp

from ccs.client.results import Node, Record
from ccs.model.errors import InvalidInput, Refused
from ccs.model.limits import RESOURCE_LIMITS
from ccs.model.notation import listing
from ccs.model.terms import Array, Kind, ResourceRequest, Terms
from ccs.parsing.container import ContainerOptions, parse_image, parse_mount
from ccs.parsing.keywords import Duration, Ref, Time, Words, hosts, instant, seconds, text
from ccs.parsing.notation import parse_array, parse_count, parse_id, parse_period
from ccs.parsing.times import local_zone_name
from ccs.rpc import convert
from ccs.rpc.v1 import island_pb2 as api
from ccs.rpc.v1 import request_pb2 as pb
from ccs.rpc.v1.request_pb2 import ResourceLimit

_LONGEST_SERIES = 1_000


def target(request: Ref) -> api.Target:
    id, array_index = parse_id(str(request.id if isinstance(request, Record) else request))
    return api.Target(id=id, array_index=array_index)


def array(indices: str | Iterable[int]) -> pb.Array:
    return convert.array_to_proto(
        parse_array(indices) if isinstance(indices, str) else Array((*indices,))
    )


def key(key: str | None) -> str:
    """Every submit has a key, which makes it safe to send again when the reply is lost."""
    return text(key) if key else os.urandom(16).hex()


def timestamp(time: Time | None) -> Timestamp | None:
    return convert.timestamp(None if time is None else instant(time))


def terminal(size: os.terminal_size) -> pb.Terminal:
    return pb.Terminal(rows=size.lines, columns=size.columns)


def container(options: ContainerOptions, variables: Iterable[str] = ()) -> pb.Container | None:
    """Return None without `image`, and an empty message for the image "none"."""
    mounts = options.get("mount") or ()
    if (image := options.get("image")) is None:
        if mounts:
            raise InvalidInput("--mount adds a path to a container. Name its image with --image.")
        return None
    if not (reference := parse_image(image)):
        return pb.Container()
    each = [mounts] if isinstance(mounts, str | os.PathLike) else mounts
    return pb.Container(
        image=reference,
        mounts=[pb.Mount(**parse_mount(mount)._asdict()) for mount in each],
        directory=os.fsencode(options.get("image_workdir") or ""),
        variables=map(os.fsencode, [*variables, *(options.get("image_env") or ())]),
        no_home=options.get("mount_home") is False,
    )


def series(
    terms: pb.Terms, every: Duration | None, count: int | None, zone: str | None
) -> pb.Series | None:
    if every is None and count is None:
        return None
    if every is None or count is None or not terms.HasField("at"):
        raise InvalidInput(
            "A series needs its first start, its period and its length: "
            "--at 'tue 10:00' --every week --count 12."
        )
    if not 1 <= count <= _LONGEST_SERIES:
        raise InvalidInput(f"--count must be from 1 to {_LONGEST_SERIES:,}.")
    days = parse_period(every if isinstance(every, str) else f"{seconds(every)}s")
    return pb.Series(every_days=days, zone=zone or local_zone_name(), count=count)


def resize(record: Record, nodes: int | str | None, drop: Words, swap: Words) -> api.ResizeRequest:
    """Build a resize request. `+2` and `-2` count from what is left after `drop`."""
    dropped, swapped = hosts(drop), hosts(swap)
    if nodes is None and not dropped and not swapped:
        raise InvalidInput("Say what to change: --nodes 4, +1 or -1, --drop or --replace HOSTS.")
    number = record.node_count - len(dropped)
    if nodes is not None:
        change = str(nodes).strip()
        is_relative = change.startswith(("+", "-"))
        number = parse_count(change) + (number if is_relative else 0)
    if number < 1:
        raise InvalidInput(f"That would leave it no node. To end it: ccs cancel {record.ref}")
    return api.ResizeRequest(target=target(record), nodes=number, drop=sorted(dropped | swapped))


def maintenance(
    nodes: Sequence[Node], time: Duration, on: Words, at: Time | None, force: bool
) -> list[api.SubmitRequest]:
    """Build one maintenance window for each partition, since no request spans two."""
    if force and at is None:
        raise InvalidInput("--force needs a time: --at 18:00, or --at now.")
    names = hosts(on) or {node.name for node in nodes if node.up}
    if not names:
        raise Refused("No node is up. `ccs nodes` says why.")
    if unknown := names - {node.name for node in nodes}:
        raise InvalidInput(f"There is no node {listing(sorted(unknown))}. `ccs nodes` lists them.")
    partitions: dict[str, set[str]] = {}
    for node in nodes:
        if node.name in names:
            partitions.setdefault(node.partition, set()).add(node.name)
    terms = Terms(
        duration=seconds(time),
        kind=Kind.RESERVATION,
        name="maintenance",
        at=None if at is None else instant(at),
        maintenance=True,
    )
    windows = []
    for name, members in partitions.items():
        demand = ResourceRequest(exclusive=True, partition=name, on=frozenset(members))
        window = convert.terms_to_proto(replace(terms, demand=demand))
        windows.append(api.SubmitRequest(terms=window, idempotency_key=key(None), force=force))
    return windows


def own_rlimits(*, exact: bool) -> dict[str, ResourceLimit]:
    """Return this process's limits. Unless they are `exact`, they only raise a node's limits.

    A login host often has low limits on CPU time or memory, which would kill a job.
    """
    if sys.platform != "linux":
        return {}
    import resource

    limits = {}
    for name in RESOURCE_LIMITS:
        soft, hard = (it % 2**64 for it in resource.getrlimit(getattr(resource, f"RLIMIT_{name}")))
        limits[name] = ResourceLimit(soft=soft, hard=hard if exact else None)
    return limits
