"""On a shared island without root, each colleague's jobs run under an agent of their own.

The node's agent, which is the owner's, passes orders on to it. Neither believes the other: see
"A shared island" in docs/access.md.
"""
