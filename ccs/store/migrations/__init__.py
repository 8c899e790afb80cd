"""Alembic's directory. `ccs.store.database` runs it when a store is opened for writing."""
