"""Reads the config file into an Island. A mistake names the key and the fix."""

import codecs
import functools
import os
import re
import tomllib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from ccs.config.detect import this_machine
from ccs.config.layout import lay_out
from ccs.config.policy import load_policy
from ccs.config.schema import DeploymentTable, IslandTable, LimitTable, PlanningTable
from ccs.config.values import script_path, suggestion
from ccs.model.errors import InvalidInput
from ccs.model.machine import Deployment, Island, Limit, Planning
from ccs.model.scripts import Scripts

T = TypeVar("T")

_FIXES = {
    "missing": "This key is needed.",
    "int_type": "Write a whole number, without quotes.",
    "string_type": "Write it in quotes.",
    "string_too_short": "It must not be empty.",
    "list_type": "Write a list, in [brackets].",
    "dict_type": "Write a table, such as {key = 1}.",
    "model_type": "Write a table of keys and values.",
}
_HEADERS = {
    name: f"[{name}]"
    for name in ("planning", "licences", "head", "access", "scripts", "operations")
} | {name: f"[[{name}]]" for name in ("partitions", "nodes", "limits", "deployments")}


def read_island(path: str | os.PathLike[str]) -> Island:
    path = Path(path)
    try:
        return _island(_checked(_toml(path)), path.absolute().parent)
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None


def _toml(path: Path) -> dict[str, Any]:
    try:
        text = _decoded(path.read_bytes())
    except OSError as error:
        raise InvalidInput(f"It cannot be read: {error.strerror}.") from None
    if not text.strip():
        raise InvalidInput("It is empty. For just this machine, use --no-config.")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        message = f"This is not TOML: {error}."
        if place := re.search(r"at line (\d+)", message):
            line = text.split("\n")[int(place[1]) - 1].strip()
            message += f"\n  {line[:200]}"
            if "=" in line and "overwrite" not in message:
                message += '\nText, sizes and durations go in plain quotes: memory = "2G"'
        raise InvalidInput(message) from None


def _decoded(data: bytes) -> str:
    """Whatever an editor has saved. TOML itself allows only UTF-8 without a byte order mark."""
    encoding = "utf-8-sig"
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError:
        text = data.decode("cp1252", errors="replace")
    return re.sub(r"\r+\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")


def _checked(document: dict[str, Any]) -> IslandTable:
    try:
        return IslandTable.model_validate(document)
    except ValidationError as error:
        raise InvalidInput("\n".join(map(_explained, error.errors()[:10]))) from None


def _explained(error: ErrorDetails) -> str:
    path, kind = [part for part in error["loc"] if part != "[key]"], error["type"]
    if kind == "value_error":
        fix = str(error["ctx"]["error"])
    elif kind == "enum":
        choices = re.findall(r"'(.*?)'", error["ctx"]["expected"])
        fix = f"{error['input']!r} is unknown. {suggestion(str(error['input']), choices)}"
    elif len(path) == 1 and path[0] in _HEADERS:
        fix = f"Begin this table with the line {_HEADERS[str(path[0])]}"
    else:
        fix = _FIXES.get(kind) or error["msg"].replace("Input should", "It must") + "."
    key = "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in path)
    return f"{key[1:]}: {fix}" if key else fix


def _island(table: IslandTable, directory: Path) -> Island:
    detect = functools.cache(this_machine)
    partitions, nodes = lay_out(table, detect)
    names = [partition.name for partition in partitions]
    scripts = table.scripts.read(directory)
    return Island(
        table.name or detect().name,
        partitions,
        nodes,
        _planning(table.planning, scripts, directory),
        tuple(_limit(limit, key, names) for key, limit in _keyed("limits", table.limits)),
        table.licences,
        _deployments(table.deployments, directory),
        table.head.read(directory),
        table.access.read(directory),
        scripts,
        table.operations.read(directory),
    )


def _planning(table: PlanningTable, scripts: Scripts, directory: Path) -> Planning:
    planning = Planning(
        **table.model_dump(),
        prolog=scripts.prolog_time if scripts.prolog else 0,
        epilog=scripts.epilog_time if scripts.epilog else 0,
    )
    file, _, attribute = planning.policy.rpartition(":")
    if file.endswith(".py"):  # The daemons do not run in the config's directory.
        planning = replace(planning, policy=f"{directory / os.path.expanduser(file)}:{attribute}")
    try:
        load_policy(planning.policy, planning.policy_options)
    except InvalidInput as error:
        raise InvalidInput(f"planning.policy: {error}") from None
    return planning


def _limit(table: LimitTable, key: str, partitions: list[str]) -> Limit:
    if table.partition not in (None, "*", *partitions):
        raise InvalidInput(
            f'{key}.partition: No [[partitions]] table has the name "{table.partition}". '
            + suggestion(table.partition or "", partitions)
        )
    if table.model_fields_set <= {"user", "account", "partition"}:
        raise InvalidInput(f"{key}: It limits nothing. Add a line such as max_cpus = 64.")
    return Limit(**table.model_dump())


def _deployments(tables: list[DeploymentTable], directory: Path) -> tuple[Deployment, ...]:
    deployments: dict[str, Deployment] = {}
    for key, table in _keyed("deployments", tables):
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


def _keyed(name: str, tables: list[T]) -> Iterator[tuple[str, T]]:
    return ((f"{name}[{number}]", table) for number, table in enumerate(tables, 1))
