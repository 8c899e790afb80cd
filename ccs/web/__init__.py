"""The web UI: a process of one user, which reaches the island through the SDK, with their rights.

One module decides who is let in, `pages` is what every handler uses, and most others hold the
routes of one part. The package may import `ccs.client` and what lies below it, but not `ccs.cli`.
"""
