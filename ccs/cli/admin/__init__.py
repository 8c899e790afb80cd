"""`ccs admin` and its commands."""
