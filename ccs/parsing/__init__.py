"""Reads a request as users write it: as SDK keywords, as flags, or in a script's header."""
