"""The island manager, which starts, watches and restarts the other managers and local agents.

It knows them only as processes and addresses, and imports none of them. `ccs.admin` imports
`processes` to start an island, so this file imports nothing.
"""
