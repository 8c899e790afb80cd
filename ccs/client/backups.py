"""Backing up and restoring the island of a home on this machine."""

import os
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from ccs.agent.membership import save_view
from ccs.client.lifecycle import exclusive
from ccs.client.settings import read_config, remember_config
from ccs.config.charter import Charter
from ccs.config.home import Home, make_public, write_atomically
from ccs.config.locks import holders
from ccs.config.snapshot import from_json
from ccs.model.errors import CcsError, InvalidInput, Refused
from ccs.store import backup, restore


@dataclass(frozen=True, slots=True)
class Backup:
    file: Path
    island: str
    made: datetime
    databases: list[str]


@dataclass(frozen=True, slots=True)
class Restoration:
    backup: Backup
    config: Path | None
    config_differs: bool
    outcome: restore.Restored


def back_up(home: Home, target: Path) -> Backup:
    """In a directory, the file is named after the time."""
    if not os.path.exists(home.snapshot):
        raise InvalidInput(
            f"There is no island of yours in {home.path}. Run this on the head, as the user "
            "that the island runs as."
        )
    home.prepare()  # Another user or host would leave files that the island cannot open.
    if os.path.isdir(target):
        target /= time.strftime("ccs-%Y%m%dT%H%M%SZ.zip", time.gmtime())
    if os.path.lexists(target):
        raise InvalidInput(f"{target} exists. Name a new file, or a directory.")
    return _described(target, backup.back_up(home, target.absolute()))


def home_for(file: Path) -> Home:
    """A cluster comes back where `ccs admin init` would found it."""
    home = Home.locate()
    return Home.for_a_cluster() if backup.holds(file, home.charter) else home


def bring_back(
    home: Home,
    file: Path,
    config: Path | None = None,
    *,
    replace: bool = False,
    hold: bool = True,
    next_id: int | None = None,
) -> Restoration:
    """The island stays down, so that the result can be looked at."""
    with exclusive(home):
        if holders(home):
            raise Refused(f"The island in {home.path} runs. First: ccs down --keep")
        with backup.unpacked(home, file) as (manifest, contents):
            saved = contents / home.config_link.name
            if config is None and manifest.config:
                config = _config_from(home, saved, Path(manifest.config))
            charter = _charter(contents / home.charter.name, config)
            differs = bool(config and saved.exists() and config.read_bytes() != saved.read_bytes())
            outcome = restore.restore(
                home, charter, manifest, contents, replace=replace, hold=hold, next_id=next_id
            )
        remember_config(home, config)
        if charter.members:  # This host's users need to find the island.
            save_view(home, home.view_file.read_text())
    return Restoration(_described(file, manifest), config, differs, outcome)


def _charter(saved: Path, config: Path | None) -> Charter:
    """The hosts of the backup, under this config."""
    declared = read_config(config)
    if saved.exists() != bool(declared.head.addresses):
        kind, needs = ("a cluster", "") if saved.exists() else ("no cluster", "no ")
        raise InvalidInput(
            f"The backup is of {kind}, so its config needs {needs}addresses in [head]."
        )
    if config and saved.exists():
        return from_json(Charter, saved.read_bytes()).with_config(declared, config.read_bytes())
    return Charter(declared)


def _config_from(home: Home, saved: Path, original: Path) -> Path:
    """Where it was, since it names scripts from there. A file that is there is left alone."""
    config = original if original.parent.is_dir() else home.config_file
    try:
        if not config.exists():
            make_public(config.parent)
            write_atomically(config, saved.read_bytes(), 0o600)
    except OSError as error:
        raise CcsError(
            f"The config cannot be put back as {config}: {error.strerror}. Name one with --config."
        ) from error
    return config


def _described(file: Path, manifest: backup.Manifest) -> Backup:
    made = datetime.fromtimestamp(manifest.made, UTC)
    return Backup(file.absolute(), manifest.island, made, sorted(manifest.databases))
