"""Types a page's commands, and compares what they print. CONTRIBUTING.md has the conventions."""

import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tests.docs.pages import Block, Page

_PROMPT = re.compile(r"(?:(\w+)@(\w+)[#$]|\$) (.*)")
_LOOKS = re.compile(r"cat |ccs (ls|logs|nodes|status|admin hosts)\b")
"""A reader repeats these until they show what the page says."""
_PATIENCE_SECONDS = 90
_STATUS = {"fails": 1, "refused": 3}
_VARYING = re.compile(
    r"…|\(in [^)]*\)|\([^)]* ago\)|[┌└].*|(?<!tomorrow )(?<![\d:])\d\d:\d\d(?::\d\d)?"
)
_BAR = re.compile(r"([█▓▒░▚·])\1*")
_NAME_ON_A_BAR = re.compile(r"(?<=\d) [\w…]+(?=[█▓▒░▚])")
"""How much of it fits depends on the chart's scale, and so on the time of day."""


@dataclass
class Step:
    command: str
    user: str | None = None
    host: str | None = None
    shown: list[str] = field(default_factory=list)

    @property
    def status(self) -> int:
        comment = re.search(r"# (\w+)$", self.command)
        return _STATUS.get(comment[1], 0) if comment else 0


def steps_of(block: Block) -> list[Step]:
    if name := block.file_name:
        return [Step(f"printf %s {shlex.quote(block.text)} > {name} && chmod +x {name}")]
    match block.language:
        case "python":
            return [Step(shlex.join([sys.executable, "-c", block.text]))]
        case "sh":
            return [Step(line) for line in block.text.replace("\\\n", "").splitlines() if line]
        case "console":
            return list(_session(block.text))
    return []


def _session(text: str) -> Iterator[Step]:
    step = None
    for line in text.splitlines():
        if prompt := _PROMPT.fullmatch(line):
            if step:
                yield step
            step = Step(prompt[3], prompt[1], prompt[2])
        elif line.startswith("> "):
            step.command += f"\n{line[2:]}"
        elif line:
            step.shown.append(line)
    yield step


def missing_line(shown: list[str], printed: str) -> str | None:
    """The first that was not printed in its turn. A page may leave lines out."""
    lines = iter(_plain(line) for line in printed.splitlines())
    for line in shown:
        pattern = ".*".join(map(re.escape, _VARYING.split(_plain(line))))
        if not any(re.fullmatch(pattern, each) for each in lines):
            return line
    return None


def _plain(line: str) -> str:
    return _BAR.sub(r"\1", _NAME_ON_A_BAR.sub("", " ".join(line.split())))


class Reader:
    """`run` types a step, and returns its stdout and stderr together as `stdout`."""

    def __init__(self, page: Page, run: Callable[[Step], subprocess.CompletedProcess]) -> None:
        self._run = run
        self.unread: dict[str, list[Step]] = {}
        for block in page.blocks():
            if block.is_run and (steps := steps_of(block)):
                self.unread.setdefault(block.section, []).extend(steps)

    def follow(self, title: str) -> None:
        assert title == next(iter(self.unread)), "The test must keep to the page's order."
        for step in self.unread.pop(title):
            deadline = time.monotonic() + _PATIENCE_SECONDS * bool(_LOOKS.match(step.command))
            while complaint := self._try(step):
                assert time.monotonic() < deadline, f"$ {step.command}\n{complaint}"
                time.sleep(0.5)

    def follow_all(self) -> None:
        assert self.unread, "The page has nothing to run."
        for title in list(self.unread):
            self.follow(title)

    def _try(self, step: Step) -> str | None:
        result = self._run(step)
        if result.returncode != step.status:
            return f"{result.stdout}It exited with {result.returncode}."
        if line := missing_line(step.shown, result.stdout):
            return f"{result.stdout}No line is like {line!r}."
        print(f"{time.strftime('%T')} $ {step.command}\n{result.stdout}")
        return None
