"""A live island under load and real faults. benchmarks/README.md has the method."""
