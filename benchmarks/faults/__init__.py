"""A live island under load and real faults. docs/reliability.md has the method."""
