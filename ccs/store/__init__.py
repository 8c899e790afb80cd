"""The island's databases, on SQLite or PostgreSQL: SQLAlchemy Core tables, and Alembic migrations.

Imports the model, the engine's decisions and the config. `database` opens any of them. Of the
planning database, the planning manager holds the one `Writer`, and others a `Reader`.
"""
