"""The planning cycle: events and the time go in, decisions come out.

Pure, and imports the model and the planner. The daemon, the simulator and the property tests all
drive this one `Engine`. A cycle applies its events (`commands`, `running_changes`, `job_exit`,
`timers`), replans and agrees the result with the mapper (`negotiation`), and writes it into the
requests (`apply_plan`). A change that could hurt a promise stands only if the plan can take it
(`plan_changes`).
"""

from ccs.engine.engine import Engine

__all__ = ["Engine"]
