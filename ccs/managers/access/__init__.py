"""The access manager: the public API.

It checks what comes in, passes changes on to the planning manager, and answers listings from the
store, so that they never wait for the planner. Only the island's owner can open its socket.
"""
