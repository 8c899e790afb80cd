"""The Python SDK: typed clients, blocking and asyncio, of an island's public API.

May import `model`, `config` and `rpc`. This file imports nothing, so that the result types can be
had without loading gRPC; `ccs/__init__.py` exports the public names.
"""
