"""The node daemon, and the shepherds that run its jobs.

    agent -> fork server -> one shepherd for each attempt -> the job's command
                                                          -> one usher for each step -> its tasks

The agent talks to the machine manager and may die at any time. A shepherd outlives it: it keeps the
job's time limit, ends all its processes, and leaves the result in the spool.

The agent may import the model, config and rpc. `forkserver`, and all that it imports, runs in the
shepherds and needs only the standard library. So this file imports nothing. A fork costs by the
size of the process, so they also do without dataclasses and pathlib, and import late what is seldom
needed.
"""
