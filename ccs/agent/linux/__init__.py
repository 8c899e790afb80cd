"""Linux's means to confine, find and signal processes."""
