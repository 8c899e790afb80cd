"""When things run: profiles, pools, the search for a slot, and the pass that replans.

Pure, and imports only the model. From the bottom up: a `Profile` is one resource over time; a
`Pool` has profiles for like nodes; a `Space` has the pools of the island or of one reservation, and
searches them; the `Plan` has the requests and their bookings; a `Pass` places what waits,
and a `Frontier` keeps it from searching the same stretch twice.

A module with a `.pxd` file beside it is compiled where that is possible: see `ccs.kernel`. That
file must declare every attribute of the classes that it names.
"""
