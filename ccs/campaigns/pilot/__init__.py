"""A pilot: the job that pulls a campaign's tasks and runs them, with its user's rights."""
