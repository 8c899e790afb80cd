"""The Python SDK: typed clients, blocking and asyncio, of an island's public API.

It knows an island only by its API, and imports nothing of `managers`, `agent` or `store`. This file
imports nothing, so that the result types can be had without loading gRPC; `ccs/__init__.py` exports
the public names.
"""
