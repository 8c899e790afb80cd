"""What a shepherd is to run, as which user, and with which files."""
