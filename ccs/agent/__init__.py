"""The node daemon, and the shepherds that run its jobs.

The agent starts a fork server, which forks one shepherd for each attempt. The shepherd starts the
job's command, and one step shepherd for the tasks of each step.

The agent talks to the machine manager and may die at any time. A shepherd outlives the agent: it
enforces the time limit, ends all the job's processes, and leaves the result in the spool.

`connection` and `node` run only in the agent. `shepherd`, `job`, `linux` and `spool` also run in
the shepherds and need only the standard library, so no `__init__.py` here imports anything. A
larger process is slower to fork, so those modules also avoid dataclasses and pathlib, and import
late what they seldom need.
"""
