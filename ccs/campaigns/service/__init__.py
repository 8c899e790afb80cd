"""The campaign service. `flow`, `staffing` and `outlook` are pure; one thread owns the store."""
