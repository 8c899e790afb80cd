"""The access manager, which serves the public API and handles identity, rights and accounting.

An interceptor authenticates each call and checks its permissions. Changes go on to the planning
manager if `budgets` allows them. Listings come from the store, so that they never wait for the
planner.
"""
