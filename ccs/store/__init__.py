"""The island's databases, on SQLite or PostgreSQL: SQLAlchemy Core tables, and Alembic migrations.

The package imports the model, the engine's decisions and the config. `database` opens any database.
The planning manager holds the planning database's one `Writer`; others use a `Reader`.
"""
