"""Reads the file that `sacctmgr dump` writes, as `sacctmgr load` would."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from ccs.compat.slurm.conf_parser import Line, Setting, logical_lines
from ccs.model.account_tree import MAX_DEPTH
from ccs.model.errors import InvalidInput
from ccs.model.notation import quoted

ROOT = "root"

_TITLE = re.compile(
    r"(cluster|machine|qos|parent|account|project|user)\s*[-\u2013\u2014]\s*(.*)", re.I
)
_QUOTED_OR_COMMENT = re.compile(r"""(\\.|='[^']*'|="[^"]*")|#.*""")
# A colon begins a setting only before `Key=`, since `gres/gpu:a100=2` and times have colons too.
_KEY = r"(?<!gres/gpu:)\s*[a-z]+\s*[+-]?="
_NEXT = rf"(?=[\s:]*+$|(?:\s*:)++{_KEY})"
_NAME = re.compile(rf"""(?:'([^']*)'|"([^"]*)"|([^\s:'"=]+)){_NEXT}""", re.IGNORECASE)
_BARE = rf"""(?:[^:'"]|:(?!{_KEY}))*?"""
_SETTING = re.compile(
    rf"""[\s:]++([a-z]+)\s*([+-]?)=\s*(?:'(.*?)'|"(.*?)"|({_BARE})){_NEXT}""", re.IGNORECASE
)
_MAX_LINE = 4096
"""Slurm's own loader takes no more."""
_SYNONYMS = {
    "share": "fairshare",
    "shares": "fairshare",
    "qoslevel": "qos",
    "maxwall": "maxwalldurationperjob",
    "maxtres": "maxtresperjob",
    "maxsubmit": "maxsubmitjobs",
    "grpsubmit": "grpsubmitjobs",
    "maxtrespu": "maxtresperuser",
    "maxtrespa": "maxtresperaccount",
    "maxjobsperuser": "maxjobspu",
    "maxjobsperaccount": "maxjobspa",
    "maxsubmitjobsperuser": "maxsubmitjobspu",
    "maxsubmitjobsperaccount": "maxsubmitjobspa",
}


@dataclass(eq=False)
class Entry:
    """The cluster, an account, a user in an account, or a QOS."""

    name: str
    place: str
    settings: Line = field(default_factory=Line)
    accounts: list["Entry"] = field(default_factory=list)
    users: list["Entry"] = field(default_factory=list)
    depth: int = 0

    def below(self) -> list["Entry"]:
        """List the users and accounts at all levels below this one."""
        return [*self.users, *(it for child in self.accounts for it in (child, *child.below()))]


@dataclass(frozen=True)
class Dump:
    root: Entry
    accounts: dict[str, Entry]
    """Parents come before their children."""
    qos: dict[str, Entry]


def is_dump(path: Path) -> bool:
    """A pipe is taken for a slurm.conf, since it can be read only once."""
    return os.path.isfile(path) and any(_TITLE.match(text) for _, text in logical_lines(path))


def read_dump(path: Path) -> Dump:
    dump = Dump(parent := Entry(ROOT, path.name), {}, {})
    has_cluster = False
    for number, text in logical_lines(path, _QUOTED_OR_COMMENT):
        title, entry = _entry(text, f"{path.name}:{number}")
        name = entry.name if title == "user" else entry.name.lower()  # As in Slurm's database.
        entry.name = name
        if title in ("cluster", "machine"):
            if has_cluster:
                raise InvalidInput(f"{entry.place}: This is a second cluster. Dump each by itself.")
            has_cluster, dump.root.settings = True, entry.settings
        elif title == "parent":
            if name != ROOT and name not in dump.accounts:
                raise InvalidInput(
                    f"{entry.place}: The parent {quoted(name)} needs an Account line above this."
                )
            parent = dump.accounts.get(name, dump.root)
        elif title == "user":
            parent.users.append(entry)
        else:
            known = dump.qos if title == "qos" else dump.accounts
            if name in known or (name == ROOT and title != "qos"):
                raise InvalidInput(f"{entry.place}: {quoted(name)} is there twice. Keep one.")
            known[name] = entry
            if title != "qos":
                entry.depth = parent.depth + 1
                parent.accounts.append(entry)
            if entry.depth > MAX_DEPTH:
                raise InvalidInput(
                    f"{entry.place}: The tree of accounts can be {MAX_DEPTH} levels deep, and "
                    f"{quoted(name)} lies deeper. Give it a parent nearer the top."
                )
    return dump


def check_name(name: str, place: str) -> None:
    """In ccs, `*` would mean everybody, and `@name` a group."""
    if not name.isprintable() or set(name) & set(" ,:") or name.startswith(("*", "@")):
        raise InvalidInput(
            f"{place}: {quoted(name)} cannot be a name. It must be one word without commas or "
            "colons, and begin with neither * nor @."
        )


def _entry(text: str, place: str) -> tuple[str, Entry]:
    if len(text) > _MAX_LINE:
        raise InvalidInput(f"{place}: A line can have {_MAX_LINE:,} characters.")
    title = _TITLE.fullmatch(text)
    name = title and _NAME.match(rest := title[2])
    if not (title and name and (word := (name[1] or name[2] or name[3] or "").strip())):
        raise InvalidInput(
            f"{place}: {quoted(text)} is not of the form Account - 'name':Key=Value. A line begins "
            "with Cluster, QOS, Parent, Account or User."
        )
    check_name(word, place)
    entry, position = Entry(word, place), name.end()
    while rest[position:].strip(": \t"):
        if not (it := _SETTING.match(rest, position)):
            raise InvalidInput(f"{place}: {quoted(rest[position:])} is not of the form :Key=Value.")
        value, position = (it[3] or it[4] or it[5] or "").strip(), it.end()
        if it[2]:  # `QOS+=a,b` means `QOS=+a,+b`.
            value = ",".join(it[2] + each.strip() for each in value.split(","))
        key = _SYNONYMS.get(it[1].lower(), it[1].lower())
        if key == "qos" and key in entry.settings:
            value = f"{entry.settings[key].value},{value}"
        if value or key == "qos":
            entry.settings[key] = Setting(it[1], value, place)
    return title[1].lower(), entry
