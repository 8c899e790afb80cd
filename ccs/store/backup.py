"""Writes and unpacks backups: zip files of the databases, the keys and the config files."""

import json
import tempfile
import time
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from ccs.config.home import Home
from ccs.config.locks import holders
from ccs.model.errors import CcsError, InvalidInput, Unreachable
from ccs.model.time import Instant
from ccs.store import migrations
from ccs.store.backends import Sqlite, backend_of
from ccs.store.copy_database import copy_out, move_durably
from ccs.store.formats import format_of
from ccs.store.lease import epoch_of, is_held, load_document

_FORMAT = 1
_MANIFEST = "manifest.json"
WAS_DOWN = "was-down"
"""The name of an empty file that marks the backup of an island that was not running."""
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, KeyError, TypeError, Unreachable)


@dataclass(frozen=True, slots=True)
class Manifest:
    island: str
    made: Instant
    epoch: int
    databases: list[str]
    config: str | None
    """The path that the config file had."""
    format: int = _FORMAT


def back_up(home: Home, target: Path) -> Manifest:
    """Write a backup. The file appears whole or not at all, and only its owner can read it."""
    try:
        with tempfile.TemporaryDirectory(prefix=".ccs-backup-", dir=target.parent) as work:
            contents, draft = Path(work, "contents"), Path(work, "draft")
            contents.mkdir()
            manifest = _gather(home, contents)
            draft.touch(0o600)
            with zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.writestr(_MANIFEST, json.dumps(asdict(manifest)))
                for path in sorted(filter(Path.is_file, contents.rglob("*"))):
                    path.chmod(0o600)
                    archive.write(path, path.relative_to(contents))
            move_durably(draft, target)
    except OSError as error:
        raise CcsError(f"The backup {target} cannot be written: {error.strerror}.") from error
    return manifest


def _gather(home: Home, contents: Path) -> Manifest:
    island, made = home.island(), int(time.time())
    if not (holders(home) or (island.head.database and is_held(island.head.database))):
        (contents / WAS_DOWN).touch()
    # The other databases refer to requests and events, so the planning database is copied last.
    names = sorted(migrations.names(), key=lambda name: name == "planning")
    found = [n for n in names if copy_out(backend_of(home, n), n, contents / f"{n}.sqlite")]
    if "planning" not in found:
        raise CcsError(f"The island in {home.path} has never run, so there is nothing to save.")
    for path in (
        *home.keys.glob("*"),
        home.cluster_config,
        home.view_file,
        home.config_link,
        home.campaigns_wanted,
    ):
        if path.is_file():
            copy = contents / path.relative_to(home.state)
            copy.parent.mkdir(exist_ok=True)
            copy.write_bytes(path.read_bytes())
    if island.head.database and (cluster_config := load_document(island.head.database, "charter")):
        (contents / home.cluster_config.name).write_text(cluster_config)
    if home.config_link.is_symlink() and not home.config_link.exists():
        raise CcsError(
            f"The island's config, {home.config_link.readlink()}, is gone. Put it back, or name "
            "the new one with `ccs restart --config FILE`."
        )
    config = str(home.config_link.readlink()) if home.config_link.is_symlink() else None
    return Manifest(island.name, made, epoch_of(home), found, config)


def holds(backup: Path, file: Path) -> bool:
    """Tell whether the backup contains this file. Damage is left for `unpacked` to report."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(backup) as archive:
        return file.name in archive.namelist()
    return False


@contextmanager
def unpacked(home: Home, backup: Path) -> Iterator[tuple[Manifest, Path]]:
    """Unpack a backup beside the databases, so that its files can be moved into place."""
    with tempfile.TemporaryDirectory(prefix="restore-", dir=home.state) as contents:
        try:
            manifest = _unpack(backup, Path(contents))
        except _DAMAGE as error:
            raise InvalidInput(
                f"{backup} is damaged, or is not from `ccs admin backup`. Nothing was changed."
            ) from error
        except OSError as error:
            raise InvalidInput(f"{backup} cannot be unpacked: {error.strerror}.") from error
        if manifest is None:
            raise InvalidInput(f"{backup} is from a newer ccs. Restore it with that version.")
        yield manifest, Path(contents)


def _unpack(backup: Path, contents: Path) -> Manifest | None:
    """Extract a backup and return its manifest, or None if any part has a newer format."""
    with zipfile.ZipFile(backup) as archive:
        saved = json.loads(archive.read(_MANIFEST))
        if saved["format"] > _FORMAT or not {*saved["databases"]} <= {*migrations.names()}:
            return None
        archive.extractall(contents)
    for name in {"planning", *saved["databases"]}:
        found = format_of(Sqlite(contents / f"{name}.sqlite", has_journal=True))
        if not found:
            raise KeyError(name)
        if found > migrations.newest(name):
            return None
    return Manifest(**saved)
