"""The planning manager's database: SQLAlchemy Core tables, and Alembic migrations.

Imports the model and the engine's decisions. The planning manager holds the one `Writer`, and the
access manager a `Reader`.
"""
