"""`ccs map` and `ccs campaign`."""
