"""Reads the config file into an Island."""

import functools
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from ccs.config.detect import this_machine
from ccs.config.partitions import lay_out
from ccs.config.policy_loader import load_policy
from ccs.config.schema import DeploymentTable, IslandTable, PlanningTable
from ccs.config.sharing import read_limits, read_qos, read_quotas
from ccs.config.toml_reader import checked, read_toml
from ccs.config.values import keyed, script_path
from ccs.model.errors import InvalidInput
from ccs.model.isolation import Isolation
from ccs.model.machine import Deployment, Island, Planning
from ccs.model.operations import Operations
from ccs.model.scripts import Scripts

_TABLES = "planning licences head access scripts isolation history mail hook metrics idle_gpus"
_LISTS = "partitions nodes limits qos quotas deployments"
_HEADERS = {name: f"[{name}]" for name in _TABLES.split()}
_HEADERS |= {name: f"[[{name}]]" for name in _LISTS.split()}


def read_island(path: str | os.PathLike[str]) -> Island:
    path = Path(path)
    try:
        document = read_toml(path, if_empty="For just this machine, use --no-config.")
        return island_of(document, path.absolute().parent)
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None


def island_of(document: dict[str, Any], directory: Path) -> Island:
    """Build an island from a parsed config, whose paths are relative to `directory`."""
    table = checked(IslandTable, document, _HEADERS)
    detect = functools.cache(this_machine)
    partitions, nodes = lay_out(table, detect)
    scripts = table.scripts.read(directory)
    island = Island(
        table.name or detect().name,
        partitions,
        nodes,
        _planning(table.planning, scripts, directory),
        read_limits(table, partitions),
        table.licences,
        _deployments(table.deployments, directory),
        table.head.read(),
        table.access.read(),
        scripts,
        Isolation(**table.isolation.model_dump()),
        Operations(
            table.history.keep,
            table.mail.read(directory) if table.mail else None,
            table.hook.read(directory) if table.hook else None,
            table.metrics.read(directory) if table.metrics else None,
            table.idle_gpus.read() if table.idle_gpus else None,
        ),
        read_qos(table),
    )
    return replace(island, quotas=read_quotas(table, island))


def _planning(table: PlanningTable, scripts: Scripts, directory: Path) -> Planning:
    prolog, epilog = (script.time if script else 0 for script in (scripts.prolog, scripts.epilog))
    planning = Planning(**table.model_dump(), prolog=prolog, epilog=epilog)
    file, _, attribute = planning.policy.rpartition(":")
    if file.endswith(".py"):  # The daemons do not run in the config's directory.
        planning = replace(planning, policy=f"{directory / os.path.expanduser(file)}:{attribute}")
    try:
        load_policy(planning.policy, planning.policy_options)
    except InvalidInput as error:
        raise InvalidInput(f"planning.policy: {error}") from None
    return planning


def _deployments(tables: list[DeploymentTable], directory: Path) -> tuple[Deployment, ...]:
    deployments: dict[str, Deployment] = {}
    for key, table in keyed("deployments", tables):
        if table.name in deployments:
            raise InvalidInput(f'{key}.name: "{table.name}" is there twice.')
        if bool(table.restore) != bool(table.restore_time):
            raise InvalidInput(f"{key}: Give both restore and restore_time, or neither.")
        deployments[table.name] = Deployment(
            table.name,
            script_path(table.setup, f"{key}.setup", directory),
            table.setup_time,
            table.restore and script_path(table.restore, f"{key}.restore", directory),
            table.restore_time or 0,
        )
    return tuple(deployments.values())
