"""Maps slots onto nodes, cores and GPUs, and finds the conflicts that counts cannot show.

The package does no I/O. It imports the model, and from the planner only the names of pools.
"""

from ccs.mapper.chart_placement import sketch
from ccs.mapper.mapper import Mapper

__all__ = ["Mapper", "sketch"]
