"""Readers of job logs: one file for each format, and `read_log`, which tells them apart.

A reader turns lines into jobs as they were logged. Cleaning is the same for all, and comes after.
May import model and the simulator's workload.
"""
