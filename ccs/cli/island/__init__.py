"""The commands that start, stop, join and log in to an island."""
