"""Preemption. One mechanism serves `--background`, preemptible classes and borrowed quota.

A preemptible job books nothing, so it delays no slot. It is laid over the finished plan, starts
where that leaves room, and is stopped where a slot needs the room. An urgent job picks its victims
among all running jobs in the same way.
"""
