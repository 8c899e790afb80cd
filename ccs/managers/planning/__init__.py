"""The planning manager: when things run.

One thread owns the engine and the store (`loop`). The server (`door`) only queues calls for it, and
sends back what it publishes.
"""
