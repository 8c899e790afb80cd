"""Reads the syntax that slurm.conf, gres.conf and topology.conf share."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ccs.config.text import read_text, with_plain_spaces
from ccs.model.errors import InvalidInput
from ccs.model.notation import quoted

_MAX_MIB = 16
_MAX_DEPTH = 16
_MAX_FILES = 1_000
_ESCAPE_OR_COMMENT = re.compile(r"(\\.)|#.*")
_INCLUDE = re.compile(r"include\s+(\S.*)", re.IGNORECASE)
_PAIR = re.compile(r'([\w.]+)\s*=(?:\s+(?![\w.]+\s*=))?(?:"([^"]*)"|(\S*))\s*', re.ASCII)


@dataclass(slots=True)
class Setting:
    key: str
    value: str
    place: str
    used: bool = False

    def __str__(self) -> str:
        return f"{self.key}={self.value}"


class Line(dict[str, Setting]):
    """One line's settings, by lower-case key. It records which settings were read."""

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
    """Read a config file, with the lines of the files that it includes."""
    return list(_read(path, [], 0))


def _read(path: Path, seen: list[Path], depth: int, cluster: str = "") -> Iterator[Line]:
    if len(seen) >= _MAX_FILES or depth > _MAX_DEPTH:
        raise InvalidInput(f"{path} includes itself, or over {_MAX_FILES:,} files are included.")
    seen.append(path)
    for number, text in logical_lines(path):
        place = f"{path.name}:{number}"
        if include := _INCLUDE.fullmatch(text):
            pattern = path.parent / include[1].strip('"').replace("%c", cluster)
            for name in sorted(glob.glob(str(pattern))) if "*" in include[1] else [str(pattern)]:
                # A copy of /etc/slurm has its includes beside it, wherever they say that they are.
                beside = path.parent / Path(name).name
                is_moved = not os.path.exists(name) and os.path.exists(beside)
                yield from _read(beside if is_moved else Path(name), seen, depth + 1, cluster)
        else:
            line = _line(text, place)
            cluster = line["clustername"].value if "clustername" in line else cluster
            yield line


def logical_lines(
    path: Path, comments: re.Pattern[str] = _ESCAPE_OR_COMMENT
) -> Iterator[tuple[int, str]]:
    """Yield the numbered lines. Of what `comments` matches, only its first group stays."""
    try:
        whole = with_plain_spaces(read_text(path, _MAX_MIB))
    except InvalidInput as error:
        raise InvalidInput(f"{path}: {error}") from None
    parts: list[str] = []
    for number, line in enumerate([*whole.split("\n"), ""], 1):
        text = comments.sub(r"\1", line).rstrip()
        goes_on = (len(text) - len(text.rstrip("\\"))) % 2
        parts.append(text[:-1] if goes_on else text)
        if not goes_on:
            if joined := re.sub(r"\\(.)", r"\1", "".join(parts)).strip():
                yield number - len(parts) + 1, joined
            parts = []


def _line(text: str, place: str) -> Line:
    line, position = Line(), 0
    while position < len(text):
        pair = _PAIR.match(text, position)
        if not pair:
            raise InvalidInput(f"{place}: {quoted(text[position:])} is not of the form Key=Value.")
        if pair[1].lower().endswith("name") and re.search(r"\s\w+=", pair[2] or ""):
            raise InvalidInput(
                f"{place}: The quotes after {pair[1]}= take in other keys. Move them."
            )
        line[pair[1].lower()] = Setting(pair[1], (pair[2] or pair[3] or "").strip(), place)
        position = pair.end()
    return line
