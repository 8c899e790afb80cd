"""The campaign service. One thread owns the store; step graph, sizing and estimates are pure."""
