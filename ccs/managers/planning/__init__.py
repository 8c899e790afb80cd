"""The planning manager, which decides when requests run.

One thread owns the engine and the store (`loop`). The gRPC server only queues calls for that
thread, and sends back the updates that it publishes.
"""
