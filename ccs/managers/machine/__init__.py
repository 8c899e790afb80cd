"""The machine manager, which decides where jobs run and directs the agents.

It stores nothing, and rebuilds from the config, the planning manager and the agents.
"""
