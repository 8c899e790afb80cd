"""Looks after the island of a home on this machine: start, stop, join, back up, check."""
