"""The service's tables. A change needs a migration in ccs/store/migrations/campaigns.

What no query looks into is kept as a message of campaign.proto. A *lane* is a step of a campaign.
"""

from typing import Any, TypeAlias

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    ColumnElement,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Row,
    Table,
    Text,
    UniqueConstraint,
    literal_column,
)

from ccs.rpc.v1.campaign_pb2 import TASK_STATE_FREE

AnyRow: TypeAlias = Row[*tuple[Any, ...]]

metadata = MetaData()

_Id = BigInteger().with_variant(Integer, "sqlite")  # Only INTEGER becomes SQLite's row id.

counters = Table(
    "counters",
    metadata,
    Column("name", Text, primary_key=True),
    Column("value", BigInteger, nullable=False),
)

campaigns = Table(
    "campaigns",
    metadata,
    Column("id", _Id, primary_key=True, autoincrement=False),
    Column("user", Text, nullable=False),
    Column("key", Text),
    Column("active", Boolean, nullable=False, index=True),
    Column("status", LargeBinary, nullable=False),
    UniqueConstraint("user", "key", name="one_campaign_a_key"),
)

# Definitions have their own table, because they are large and never change.
definitions = Table(
    "definitions",
    metadata,
    Column("campaign", _Id, primary_key=True, autoincrement=False),
    Column("definition", LargeBinary, nullable=False),
)

# This table holds only the pilots that have not ended.
pilots = Table(
    "pilots",
    metadata,
    Column("campaign", BigInteger, primary_key=True),
    Column("number", BigInteger, primary_key=True),
    Column("pilot", LargeBinary, nullable=False),
)

tasks = Table(
    "tasks",
    metadata,
    Column("id", _Id, primary_key=True, autoincrement=False),
    Column("lane", BigInteger, nullable=False),
    Column("state", Integer, nullable=False),
    Column("rank", BigInteger, nullable=False),  # The priority, negated.
    Column("blockers", Integer, nullable=False),
    Column("near", Text),  # The node that holds its input.
    Column("avoid", Text),  # The node of its last failed or lost try.
    Column("pilot", BigInteger),  # The pilot that holds its lease.
    Column("batch", BigInteger),  # The exchange in which it was leased.
    Column("serial", BigInteger, nullable=False, server_default="0"),
    Column("since", Double),
    Column("failures", Integer, nullable=False, server_default="0"),
    Column("losses", Integer, nullable=False, server_default="0"),
    Column("fingerprint", LargeBinary),
    Column("spec", LargeBinary, nullable=False),
    Column("history", LargeBinary),
)

# With a parameter in place of the literal, no database would use the partial indexes.
IS_FREE = tasks.c.state == literal_column(str(TASK_STATE_FREE))


def _partial(name: str, where: ColumnElement[bool], *columns: Column[Any]) -> None:
    Index(name, *columns, sqlite_where=where, postgresql_where=where)


_partial("free", IS_FREE, tasks.c.lane, tasks.c.rank, tasks.c.id)
_partial(
    "near",
    IS_FREE & tasks.c.near.is_not(None),
    tasks.c.lane,
    tasks.c.near,
    tasks.c.rank,
    tasks.c.id,
)
_partial("leased", tasks.c.pilot.is_not(None), tasks.c.pilot)
_partial("earlier", tasks.c.fingerprint.is_not(None), tasks.c.fingerprint)

edges = Table(
    "edges",
    metadata,
    Column("parent", BigInteger, primary_key=True),
    Column("child", BigInteger, primary_key=True),
)

gates = Table(
    "gates",
    metadata,
    Column("lane", BigInteger, primary_key=True),
    Column("key", LargeBinary, primary_key=True),
    Column("holds", BigInteger, nullable=False),
    Index("unheld", "lane", "holds"),
)

# The results that wait at a gate.
parts = Table(
    "parts",
    metadata,
    Column("lane", BigInteger, nullable=False),
    Column("key", LargeBinary, nullable=False),
    Column("source", Integer, nullable=False),
    Column("name", LargeBinary, nullable=False),
    Column("node", Text, nullable=False),
    Column("spec", LargeBinary, nullable=False),
    Index("at_gate", "lane", "key"),
)
