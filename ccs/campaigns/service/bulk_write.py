"""Writes many rows at once, since SQLAlchemy's overhead per row exceeds the database's work."""

from collections.abc import Sequence
from typing import TypeAlias

from sqlalchemy import Connection, Table

Rows: TypeAlias = list[tuple[object, ...]]


def insert_many(db: Connection, table: Table, columns: Sequence[str], rows: Rows) -> None:
    names = ", ".join(f'"{name}"' for name in columns)
    marks = ", ".join(_mark(db) for _ in columns)
    if rows:
        db.exec_driver_sql(f"INSERT INTO {table.name} ({names}) VALUES ({marks})", rows)


def update_many(db: Connection, table: Table, columns: Sequence[str], rows: Rows) -> None:
    """Update `columns` in many rows. The last value of each row is its id."""
    changes = ", ".join(f'"{name}" = {_mark(db)}' for name in columns)
    if rows:
        db.exec_driver_sql(f"UPDATE {table.name} SET {changes} WHERE id = {_mark(db)}", rows)


def _mark(db: Connection) -> str:
    return "?" if db.dialect.paramstyle == "qmark" else "%s"
