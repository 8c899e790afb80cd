"""The web UI: a process of one user, which reaches the island through the SDK, with their rights.

`guard` decides who is let in, `pages` is what every handler uses, and each other module holds the
routes of one part. It may import `ccs.client` and what lies below it, but not `ccs.cli`.
"""
