"""Reads the syntax that slurm.conf, gres.conf and topology.conf share."""

import glob
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ccs.model.errors import InvalidInput

_MAX_BYTES = 16 * 1024 * 1024
_MAX_FILES = 1_000
_COMMENT = re.compile(r"(?<!\\)#.*")
_INCLUDE = re.compile(r"include\s+(\S.*)", re.IGNORECASE)
_PAIR = re.compile(r'(\w+)\s*=(?:\s+(?!\w+\s*=))?(?:"([^"]*)"|(\S*))\s*', re.ASCII)


@dataclass(slots=True)
class Setting:
    key: str
    value: str
    place: str
    used: bool = False

    def __str__(self) -> str:
        return f"{self.key}={self.value}"


class Line(dict[str, Setting]):
    """Settings by their keys in lower case. It remembers which were looked at."""

    def take(self, key: str) -> str | None:
        if key not in self:
            return None
        self[key].used = True
        return self[key].value

    def number(self, key: str, default: int = 0) -> int:
        value = self.take(key)
        if value is not None and not re.fullmatch(r"\d{1,12}", value, re.ASCII):
            raise InvalidInput(f"{self[key].place}: {self[key]} must be a whole number.")
        return default if value is None else int(value)

    @property
    def first(self) -> Setting:
        return next(iter(self.values()))


def read_conf(path: Path) -> list[Line]:
    """With the lines of the files that it includes."""
    return list(_read(path, []))


def _read(path: Path, seen: list[Path], cluster: str = "") -> Iterator[Line]:
    if len(seen) >= _MAX_FILES or seen.count(path) > 8:
        raise InvalidInput(f"{path} includes itself, or over {_MAX_FILES:,} files are included.")
    seen.append(path)
    for number, text in _logical_lines(path):
        place = f"{path.name}:{number}"
        if include := _INCLUDE.fullmatch(text):
            pattern = path.parent / include[1].strip('"').replace("%c", cluster)
            for name in sorted(glob.glob(str(pattern))) if "*" in include[1] else [str(pattern)]:
                # A copy of /etc/slurm has its includes beside it, wherever they say that they are.
                beside = path.parent / Path(name).name
                found = beside if not Path(name).exists() and beside.exists() else Path(name)
                yield from _read(found, seen, cluster)
        else:
            line = _line(text, place)
            cluster = line["clustername"].value if "clustername" in line else cluster
            yield line


def _logical_lines(path: Path) -> Iterator[tuple[int, str]]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be read: {error.strerror}.") from None
    if len(data) > _MAX_BYTES:
        raise InvalidInput(f"{path} is over 16 MiB, which no config of Slurm's is.")
    parts: list[str] = []
    for number, text in enumerate([*data.decode("utf-8-sig", "replace").splitlines(), ""], 1):
        text = _COMMENT.sub("", text).replace("\\#", "#").replace("\N{NO-BREAK SPACE}", " ")
        parts.append(text.rstrip().removesuffix("\\"))
        if not text.rstrip().endswith("\\"):
            if whole := "".join(parts).strip():
                yield number - len(parts) + 1, whole
            parts = []


def _line(text: str, place: str) -> Line:
    line, position = Line(), 0
    while position < len(text):
        pair = _PAIR.match(text, position)
        if not pair:
            raise InvalidInput(f"{place}: {text[position:][:60]!r} is not of the form Key=Value.")
        line[pair[1].lower()] = Setting(pair[1], pair[2] or pair[3] or "", place)
        position = pair.end()
    return line
