"""When waiting requests will probably start, given how long jobs really run.

Pure, like the planner, and used by the simulator and the access manager alike. It reads slots and
changes none: the planner never hears of a forecast.
"""
