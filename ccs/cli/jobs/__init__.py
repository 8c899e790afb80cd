"""The commands that submit, run and change requests."""
