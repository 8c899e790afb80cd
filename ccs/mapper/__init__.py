"""Where things run: slots onto nodes, cores and GPUs, and the conflicts that counts cannot see.

Pure. It imports the model, and from the planner only the names of pools.
"""

from ccs.mapper.mapper import Mapper
from ccs.mapper.sketch import sketch

__all__ = ["Mapper", "sketch"]
