"""Converts the points that agents measure to messages, and back."""

from ccs.model.use import Point
from ccs.rpc.internal.work_pb2 import Use


def point_to_proto(point: Point) -> Use.Point:
    return Use.Point(
        time=point.time,
        millicpus=round(1000 * point.cpus),
        memory_mib=point.memory_mib,
        gpu_load=None if point.gpu_load is None else round(point.gpu_load),
        gpu_memory_mib=point.gpu_memory_mib,
    )


def point_from_proto(point: Use.Point, weight: float = 1) -> Point:
    return Point(
        point.time,
        point.millicpus / 1000,
        point.memory_mib,
        min(point.gpu_load, 100) if point.HasField("gpu_load") else None,
        point.gpu_memory_mib if point.HasField("gpu_memory_mib") else None,
        weight,
    )
