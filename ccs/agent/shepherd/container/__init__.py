"""Runs a job's command, or a task, in a container of Apptainer or rootless Podman.

    shepherd ── supervisor ── the runtime's processes ── the container's processes

All of these stay in the job's cgroup and below its shepherd, so they end like any other process of
the job. The runtime keeps its state in a directory that is removed with the job's files.
"""
