"""The commands that only look: at requests, nodes, the plan and usage."""
