"""Requests, their history, and the state of nodes."""
