"""Accounts, names and labels get columns, so that no query looks into the JSON of the terms."""

import hashlib
import json
import re
from itertools import groupby
from typing import Any

from alembic import op
from sqlalchemy import Boolean, Column, Text, text, true

revision = "3"
down_revision = "2"

_SPECIAL = {"range", "longest", "extend", "restartable", "inside", "background"}
_PAGE = text("SELECT id, terms FROM requests WHERE id > :after ORDER BY id LIMIT 5000")
_FILL = text(
    "UPDATE requests SET account = :account, has_plain_cost = :plain, folded_name = :name, "
    "label_set = :labels WHERE id BETWEEN :first AND :last"
)
_LABEL = text("INSERT INTO labels VALUES (:label_set, :label) ON CONFLICT DO NOTHING")


def upgrade() -> None:
    for column in (
        Column("account", Text),
        Column("has_plain_cost", Boolean, nullable=False, server_default=true()),
        Column("folded_name", Text, nullable=False, server_default=""),
        Column("label_set", Text),
    ):
        op.add_column("requests", column)
    op.create_table(
        "labels", *(Column(it, Text, primary_key=True) for it in ("label_set", "label"))
    )
    connection, after = op.get_bind(), 0
    while rows := connection.execute(_PAGE, {"after": after}).all():
        after, filled, labels = rows[-1].id, [], list[dict[str, Any]]()
        for saved, alike in groupby(rows, lambda row: row.terms):
            terms, ids = json.loads(saved), [row.id for row in alike]
            digests = sorted(_digest(f"{len(k)}:{k}{v}") for k, v in terms.get("labels", ()))
            label_set = _digest("".join(digests)) if digests else None
            labels += ({"label_set": label_set, "label": each} for each in digests)
            name = re.sub("[A-Z]+", lambda it: it[0].lower(), terms.get("name", ""))
            filled.append(
                {"first": ids[0], "last": ids[-1], "name": name.replace("\0", "\ufffd")}
                | {"account": terms.get("account"), "labels": label_set}
                | {"plain": _SPECIAL.isdisjoint(terms)}
            )
        connection.execute(_FILL, filled)
        if labels:
            connection.execute(_LABEL, labels)
    op.create_index("labels_by_label", "labels", ["label", "label_set"])
    for first, second in ("account", "state"), ("label_set", "id"):
        given = text(f"{first} IS NOT NULL")
        options: dict[str, Any] = {"sqlite_where": given, "postgresql_where": given}
        op.create_index(f"requests_by_{first}", "requests", [first, second], **options)


def _digest(words: str) -> str:
    return hashlib.sha256(words.encode(errors="surrogatepass")).hexdigest()[:32]
