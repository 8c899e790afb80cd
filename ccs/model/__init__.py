"""The words of ccs as types: machines, requests, slots, states and errors.

Pure, and imports nothing else from ccs. Time is whole UTC seconds, intervals are half-open, and
memory is counted in MiB.
"""
