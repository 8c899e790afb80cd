"""The access manager: the public API. Who are you, may you, and what have you used?

Each call passes the `gate`, which knows the caller by `authentication` and holds the call against
`rules`. Changes go on to the planning manager, within `budgets`. Listings come from the store, so
that they never wait for the planner.
"""
