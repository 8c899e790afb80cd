"""Runs the terminal sessions of a page of the docs, one section at a time."""

import re
import time
from dataclasses import dataclass, field
from pathlib import Path

from tests.cluster.hosts import Network

_LOOKS = ("cat ran", "ccs ls", "ccs nodes", "ccs status", "ccs admin hosts")
"""A reader repeats these until they show what the page says."""
_PATIENCE_SECONDS = 90


@dataclass
class Step:
    user: str
    host: str
    command: str
    shown: list[str] = field(default_factory=list)


def read_sections(page: Path) -> dict[str, list[Step]]:
    sections = {}
    for section in re.split(r"^## ", page.read_text(), flags=re.M)[1:]:
        steps = sections[section.partition("\n")[0]] = []
        for line in "".join(re.findall(r"```console\n(.*?)```", section, re.S)).splitlines():
            if prompt := re.fullmatch(r"(\w+)@(\w+)[#$] (.*)", line):
                steps.append(Step(*prompt.groups()))
            elif line.startswith("> "):
                steps[-1].command += f"\n{line[2:]}"
            else:
                steps[-1].shown.append(line)
    return sections


class Reader:
    """`users` are the real names of those that the page has."""

    def __init__(self, page: Path, network: Network, users: dict[str, str]) -> None:
        self.unread = read_sections(page)
        self._network = network
        self._users = users
        self._invitation = ""

    def follow(self, title: str) -> None:
        assert title == next(iter(self.unread)), "The test must keep to the page's order."
        for step in self.unread.pop(title):
            deadline = time.monotonic() + _PATIENCE_SECONDS * (step.command in _LOOKS)
            while complaint := self._try(step):
                assert time.monotonic() < deadline, f"{step}\n{complaint}"
                time.sleep(0.5)

    def _try(self, step: Step) -> str | None:
        command = step.command.replace("CCS_INVITATION=…", self._invitation)
        result = self._network.run(self._users.get(step.user, step.user), step.host, command)
        if printed := re.search(r"^CCS_INVITATION=\S+", result.stdout, re.M):
            self._invitation = printed[0]
        is_refusal = bool(step.shown) and step.shown[0].startswith("ccs: ")
        if result.returncode != (3 if is_refusal else 0):
            return str(result)
        lines = iter((result.stderr if is_refusal else result.stdout).splitlines())
        for shown in step.shown:  # In their order. The page may leave lines out.
            pattern = self._pattern(shown)
            if not any(re.fullmatch(pattern, " ".join(line.split())) for line in lines):
                return f"No line is like {shown!r} in {result}"
        print(f"{time.strftime('%T')} {step.user}@{step.host} {step.command}\n{result.stdout}")
        return None

    def _pattern(self, shown: str) -> str:
        shown = re.sub(r"\balice\b|\bbob\b", lambda name: self._users[name[0]], shown)
        return ".*".join(map(re.escape, " ".join(shown.split()).split("…")))
