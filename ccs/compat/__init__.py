"""Makes an island usable by tools that were written for something else.

Reaches an island only through `ccs.client`, and may not import `ccs.cli`.
"""
