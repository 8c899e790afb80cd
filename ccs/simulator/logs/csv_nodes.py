"""The nodes that a trace ran on, as a CSV with a row for each node or for each kind of node."""

import itertools
from collections.abc import Mapping
from typing import Final

from ccs.model.errors import InvalidInput
from ccs.model.limits import MAX_HOSTS, MAX_MEMORY_MIB, MAX_NODE_CPUS, MAX_NODE_GPUS
from ccs.model.machine import Gpu, Island, Node, Partition
from ccs.simulator.logs.csv_jobs import CPUS, GPUS, MEMORY_NAMES
from ccs.simulator.logs.csv_table import LONGEST_PREAMBLE, Field, Layout, Row, names_in
from ccs.simulator.logs.csv_values import AMOUNT, MEMORY
from ccs.simulator.logs.source import Source

_LAYOUT: Final = Layout(
    {
        "cpus": CPUS,
        "memory": Field(MEMORY, f"{MEMORY_NAMES} realmemory:mib"),
        "gpus": GPUS,
        "count": Field(AMOUNT, "count nodecount numnodes"),
    },
    needs={"cpus": [{"cpus"}], "memory": [{"memory"}]},
    option="--node-column",
)
_PARTITION: Final = Partition("nodes")
_GPU: Final = Gpu("gpu", 0)


def read_nodes(path: str, columns: Mapping[str, str]) -> Island:
    """Return an island whose jobs share these nodes."""
    layout, source = _LAYOUT.naming(columns), Source([path], can_skip=False)
    lines = itertools.chain.from_iterable(source.files())
    preamble = []
    for _, header in itertools.islice(lines, LONGEST_PREAMBLE):
        if layout.is_header(names_in(header)):
            break
        preamble.append(header)
    else:
        header = next(iter(preamble), "")
    nodes: list[Node] = []
    for row in layout.rows(header, lines, source) if header else ():
        count = _whole(row, "count", 0, MAX_HOSTS, source) if "count" in row.columns else 1
        if len(nodes) + count > MAX_HOSTS:
            raise InvalidInput(f"{path} has over {MAX_HOSTS:,} nodes, the most that an island has.")
        cpus = _whole(row, "cpus", 1, MAX_NODE_CPUS, source)
        memory_mib = _whole(row, "memory", 1, MAX_MEMORY_MIB, source)
        gpus = (_GPU,) * _whole(row, "gpus", 0, MAX_NODE_GPUS, source)
        for number in range(len(nodes) + 1, len(nodes) + count + 1):
            nodes.append(Node(f"n{number}", _PARTITION.name, cpus, memory_mib, gpus))
    if not nodes:
        raise InvalidInput(f"{path} lists no node. Give a header, and then a row for each node.")
    return Island("simulated", (_PARTITION,), tuple(nodes))


def _whole(row: Row, name: str, least: int, most: int, source: Source) -> int:
    """Round down, since a job cannot have what is left of a CPU."""
    if not least <= (value := int(row.numbers.get(name, 0))) <= most:
        source.broken(row.line, f"its {name} must be from {least} to {most:,}, not {value:,}")
    return value
