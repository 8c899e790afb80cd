"""Launcher directories: scripts that start, watch and end a job on some cluster.

The scripts run with the rights of the calling process, so only a user's own process may call them.
docs/sessions.md has the contract.
"""

from ccs.launchers.directory import Launcher, LauncherError, find, names
from ccs.launchers.jobs import JobState, JobStatus, Order

__all__ = ["JobState", "JobStatus", "Launcher", "LauncherError", "Order", "find", "names"]
