"""A node inside the agent's process: it prepares jobs, hands them to shepherds, and reports."""
