"""The core types of ccs: machines, requests, slots, states and errors.

The package does no I/O, and imports nothing else from ccs. Time is whole UTC seconds, intervals are
half-open, and memory is counted in MiB.
"""
