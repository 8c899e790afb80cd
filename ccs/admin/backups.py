"""Backing up and restoring the island of a home on this machine."""

import os
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from ccs.admin.active_config import read_config, remember_config
from ccs.admin.lifecycle import exclusive
from ccs.agent.connection.membership import save_view
from ccs.config.cluster_config import ClusterConfig
from ccs.config.current_user import own_name
from ccs.config.home import Home, make_public, write_atomically
from ccs.config.locks import holders
from ccs.config.snapshot import from_json
from ccs.model.errors import CcsError, InvalidInput, Refused
from ccs.rpc import audit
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
    """Write a backup to `target`. If that is a directory, the file is named after the time."""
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
    """Return the home to restore into. A cluster's is the one that `ccs admin init` would use."""
    home = Home.locate()
    return Home.for_a_cluster() if backup.holds(file, home.cluster_config) else home


def bring_back(
    home: Home,
    file: Path,
    config: Path | None = None,
    *,
    replace: bool = False,
    hold: bool = True,
    next_id: int | None = None,
) -> Restoration:
    """Restore a backup. The island stays down, so that the operator can inspect the result."""
    with exclusive(home):
        if holders(home):
            raise Refused(f"The island in {home.path} runs. First: ccs down --keep")
        with backup.unpacked(home, file) as (manifest, contents):
            saved = contents / home.config_link.name
            if config is None and manifest.config:
                config = _config_from(home, saved, Path(manifest.config))
            cluster_config = _cluster_config(contents / home.cluster_config.name, config)
            differs = bool(config and saved.exists() and config.read_bytes() != saved.read_bytes())
            outcome = restore.restore(
                home,
                cluster_config,
                manifest,
                contents,
                replace=replace,
                hold=hold,
                next_id=next_id,
            )
        remember_config(home, config)
        audit.report(home, own_name(), "RestoreBackup", str(file))
        if cluster_config.members:  # This host's users need to find the island.
            save_view(home, home.view_file.read_text())
    return Restoration(_described(file, manifest), config, differs, outcome)


def _cluster_config(saved: Path, config: Path | None) -> ClusterConfig:
    """Return the cluster config that combines the backup's hosts with `config`."""
    declared = read_config(config)
    backed_up = from_json(ClusterConfig, saved.read_bytes()) if saved.exists() else None
    declared = backed_up.as_declared(declared) if backed_up else declared
    if saved.exists() != bool(declared.head.addresses):
        kind, needs = ("a cluster", "") if saved.exists() else ("no cluster", "no ")
        raise InvalidInput(
            f"The backup is of {kind}, so its config needs {needs}addresses in [head]."
        )
    if backed_up:
        return backed_up.with_config(declared, config.read_bytes() if config else b"")
    return ClusterConfig(declared)


def _config_from(home: Home, saved: Path, original: Path) -> Path:
    """Put the config back where it was, since its script paths are relative. Never overwrite."""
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
