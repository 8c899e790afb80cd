"""The island manager: it starts, watches and restarts the other managers and the local agents.

It knows them only as processes and addresses, and imports none of them. Clients import `processes`
to start an island, so this file imports nothing.
"""
