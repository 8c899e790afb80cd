"""The planning cycle: events and the time go in, decisions come out.

Pure, and imports the model and the planner. The daemon, the simulator and the property tests all
drive this one `Engine`. A cycle applies its events (`commands`, `news`), replans and agrees the
result with the mapper (`negotiation`), and writes the outcome into the requests (`settlement`).
"""

from ccs.engine.engine import Engine

__all__ = ["Engine"]
