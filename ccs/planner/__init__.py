"""Decides when requests run: profiles, pools, the search for a slot, and the pass that replans.

The package does no I/O, and imports only the model. From the bottom up: a profile is one resource
over time; a pool has the profiles of identical nodes; a pool set has the pools of the island or of
one reservation; the plan has the requests and their bookings; and a replan pass places waiting
requests, with search bounds that keep it from searching the same stretch twice.

A module with a `.pxd` file beside it is compiled where that is possible: see `ccs.kernel`. That
file must declare every attribute of the classes that it names.
"""
