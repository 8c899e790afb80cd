"""The simulator, which replays job logs through the island's own engine and reports figures.

`logs` and `synthetic` make a workload. A `scenario` says what to change about it and who schedules
it: `planning` drives the engine, with `agents` to run the jobs, and the queue schedulers are the
baselines. `replay` is the clock, `trace` the record, `figures` sums up, `experiment` runs many
scenarios at once, and `report` draws them.

May import model, planner, mapper, engine and config.
"""
