"""The agent's connection to the head, and what a joined host needs for it."""
