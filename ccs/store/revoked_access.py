"""Keeps a restore from giving back the access that was withdrawn after the backup.

The island that is replaced knows what was withdrawn, so its tokens, accounts and hosts are kept.
Where they are lost, nothing that the backup grants counts until the island's owner confirms it.
"""

import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from sqlalchemy import select, update

from ccs.config.cluster_config import ClusterConfig
from ccs.config.home import Home
from ccs.config.snapshot import from_json
from ccs.model.errors import CcsError, Refused
from ccs.model.machine import Island
from ccs.rpc.certificates import holder_of
from ccs.rpc.keys import Keys
from ccs.store import copy_database
from ccs.store.access.tables import accounts, audit, tokens
from ccs.store.backends import backend_for
from ccs.store.lease import load_document


def withdraw(
    home: Home,
    place: Island | None,
    cluster_config: ClusterConfig,
    contents: Path,
    leap: int,
    *,
    is_move: bool,
) -> tuple[ClusterConfig, int]:
    """Return the cluster config to use, and how many of the backup's tokens were revoked.

    `place` names the store on which the island last ran. With `is_move`, the backup is current.
    """
    revoked, doubts_rights, access = 0, False, contents / "access.sqlite"
    if access.exists() and not (place and _keep_access(home, place, access)) and not is_move:
        with copy_database.open_copy(access, "access") as copy, copy.writing() as connection:
            now = int(time.time())
            valid = update(tokens).where(tokens.c.revoked.is_(None), tokens.c.expires > now)
            revoked = connection.execute(valid.values(revoked=now)).rowcount
            doubts_rights = bool(copy.rows(select(accounts).where(accounts.c.members != "")))
    if not cluster_config.members:  # Without a token, only the owner gets in.
        return cluster_config, revoked

    head = holder_of((contents / Keys(home).certificate.relative_to(home.state)).read_bytes())
    if later := _later_cluster_config(home, place, cluster_config):
        if head not in ((member.name, member.key) for member in later.members):
            raise Refused(
                f"The backup has the keys of the head {head[0]}, which has been revoked since. "
                "Restore one that another head has made."
            )
        cluster_config = later.with_config(
            cluster_config.declared, cluster_config.file.encode("latin-1")
        )
    elif not is_move:
        # The count leaps over any revocations since the backup, which voids all invitations.
        others = tuple(member.name for member in cluster_config.members if member.name != head[0])
        cluster_config = replace(
            cluster_config, unconfirmed=others, revocations=cluster_config.revocations + leap
        )

    saved = contents / home.config_link.name
    config_is_old = saved.exists() and saved.read_bytes() == cluster_config.file.encode("latin-1")
    if config_is_old and not (later.file == cluster_config.file if later else is_move):
        doubts_rights |= _grants_rights(cluster_config.declared)
    doubts_rights |= cluster_config.rights_unconfirmed
    return replace(cluster_config, rights_unconfirmed=doubts_rights), revoked


def _keep_access(home: Home, place: Island, saved: Path) -> bool:
    """Use the access database of `place` instead, if it continues the backup's audit trail."""
    with copy_database.open_copy(saved, "access") as copy:
        last = copy.rows(select(audit).order_by(audit.c.id.desc()).limit(1))
    later = saved.with_stem("later")
    with suppress(CcsError):  # The database may be damaged, or of a newer format.
        if last and copy_database.copy_out(backend_for(home, place, "access"), "access", later):
            with copy_database.open_copy(later, "access") as copy:
                copy.migrate()
                same = copy.rows(select(audit).where(audit.c.id == last[0].id))
            if [(it.at, it.details) for it in same] == [(it.at, it.details) for it in last]:
                later.replace(saved)
                return True
    return False


def _later_cluster_config(
    home: Home, place: Island | None, saved: ClusterConfig
) -> ClusterConfig | None:
    """Return the cluster config of `place`, if it continues the backup's."""
    if place is None:
        return None
    with suppress(CcsError, OSError, ValueError, TypeError, KeyError):
        url = place.head.database
        text = load_document(url, "charter") if url else home.cluster_config.read_text()
        found, keys = from_json(ClusterConfig, text or ""), {member.key for member in saved.members}
        if found.revocations >= saved.revocations and any(it.key in keys for it in found.members):
            return found
    return None


def _grants_rights(config: Island) -> bool:
    roles = config.access.administrators or config.access.operators
    return bool(roles) or any(each.users or each.accounts for each in config.partitions)
