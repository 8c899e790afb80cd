"""Forecasts when waiting requests will start, given how long jobs really run.

The package does no I/O, and serves both the simulator and the access manager. It reads slots and
changes none, so forecasts never affect the plan.
"""
