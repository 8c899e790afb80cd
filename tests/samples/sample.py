"""A home as a release has left it, kept as text, with what that release showed of it."""

import base64
import json
import os
import sqlite3
from collections.abc import Mapping
from contextlib import closing
from dataclasses import fields, is_dataclass
from pathlib import Path

from ccs import Client
from ccs.model.history import EventKind
from ccs.model.slot import Place, Share, Slot
from ccs.model.states import State
from ccs.model.terms import Dimension, Kind, Prefer, Range, ResourceRequest, Terms
from ccs.store import migrations
from ccs.store.rows import Progress

SAMPLES = Path(__file__).parent
TOKEN = "ccs_sample"
"""Of the sample's user. The store has its digest."""
_AS_OBJECTS = (Terms, ResourceRequest, Range)


def store(source: Path, target: Path) -> None:
    """A database becomes SQL, a FIFO an empty file, and any other binary file Base64."""
    for path in sorted(source.rglob("*")):
        if path.is_dir() or path.is_symlink() or path.name.endswith(("-wal", "-shm")):
            continue
        if path.is_fifo():
            suffix, text = ".fifo", ""
        elif path.suffix == ".sqlite":
            with closing(sqlite3.connect(path)) as database:
                suffix, text = ".sql", "\n".join(database.iterdump()) + "\n"
        elif (contents := path.read_bytes()).isascii():
            suffix, text = "", contents.decode()
        else:
            suffix, text = ".base64", base64.encodebytes(contents).decode()
        file = Path(f"{target / path.relative_to(source)}{suffix}")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")


def load(source: Path, target: Path) -> None:
    for file in filter(Path.is_file, source.rglob("*")):
        path = target / file.relative_to(source)
        path.parent.mkdir(parents=True, exist_ok=True)
        if file.suffix == ".fifo":
            os.mkfifo(path.with_suffix(""))
        elif file.suffix == ".sql":
            with closing(sqlite3.connect(path.with_suffix(""))) as database:
                database.executescript(file.read_text(encoding="utf-8"))
        elif file.suffix == ".base64":
            path.with_suffix("").write_bytes(base64.decodebytes(file.read_bytes()))
        else:
            path.write_bytes(file.read_bytes())
            path.chmod(0o700 if file.suffix == ".sh" else 0o600)


def shown(user: Client, owner: Client) -> dict[str, object]:
    """All that the SDK tells, each kind by its id or name."""
    campaigns = user.campaigns.list(all=True)
    found = {
        "stories": {record.id: user.story(record) for record in user.list(all=True)},
        "campaigns": {campaign.id: campaign for campaign in campaigns},
        "tasks": {campaign.id: list(user.campaigns.tasks(campaign)) for campaign in campaigns},
        "accounts": {account.name: account for account in owner.access.accounts()},
        "tokens": {token.id: token for token in owner.access.tokens(all_users=True)},
        "audit": {entry.id: entry for entry in owner.access.audit()},
        "nodes": {node.name: node for node in user.nodes()},
        "usage": {"past": user.usage(account="past", since=0).totals},
    }
    return json.loads(json.dumps(found, default=_plain))


def _plain(value):
    """Without the fields that are unset, which would be most of the file."""
    if not is_dataclass(value):
        return dict(value) if isinstance(value, Mapping) else str(value)
    values = ((field.name, getattr(value, field.name)) for field in fields(value))
    return {name: each for name, each in values if each}


def vocabulary() -> dict[str, object]:
    """The formats, and the words in the planning database that no table's columns show."""
    return {
        "formats": {name: migrations.newest(name) for name in migrations.names()},
        **{kind.__name__: sorted(each.name for each in fields(kind)) for kind in _AS_OBJECTS},
        "Progress": sorted(Progress._fields),
        **{kind.__name__: list(kind._fields) for kind in (Slot, Share, Place)},
        **{kind.__name__: sorted(kind) for kind in (State, EventKind, Kind, Dimension, Prefer)},
    }
