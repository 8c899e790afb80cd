"""The planning cycle: events and the time go in, decisions come out.

Pure, and imports the model and the planner. The daemon, the simulator and the property tests all
drive this one `Engine`. A cycle applies its events (`commands`, `changes`, `news`, `clock`),
replans and agrees the result with the mapper (`negotiation`), and writes it into the requests
(`settlement`). A change that could hurt a promise stands only if the plan can take it
(`applications`).
"""

from ccs.engine.engine import Engine

__all__ = ["Engine"]
