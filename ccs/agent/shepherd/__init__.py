"""The processes that run jobs and steps, and that outlive the agent."""
