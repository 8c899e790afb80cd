"""ccs, a planning-based resource manager for compute clusters."""
