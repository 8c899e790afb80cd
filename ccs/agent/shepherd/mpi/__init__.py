"""The process manager that MPI libraries find in a step: PMI-1, PMI-2 and PMIx."""
