"""The machine manager: where things run, and the agents that run them.

It stores nothing, and rebuilds from the config, the planning manager and the agents.
"""
