"""The pages of the manual, as a Markdown parser sees them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

from markdown_it import MarkdownIt
from markdown_it.token import Token

ROOT = Path(__file__).parents[2]


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    section: str
    is_run: bool
    """False below a line `<!-- not run: the reason -->`."""

    @property
    def file_name(self) -> str | None:
        """It is a file if its first line, or the one after `#!`, is a comment that names one."""
        found = re.match(r"(?:#!.*\n)?# ([\w-]+\.\w+)\n", self.text)
        return found[1] if found else None


class Page:
    def __init__(self, path: Path) -> None:
        self.path = path

    def __repr__(self) -> str:
        return str(self.path.relative_to(ROOT))

    @cached_property
    def _tokens(self) -> list[Token]:
        return MarkdownIt().enable("table").parse(self.path.read_text())

    def _inline(self, *kinds: str) -> Iterator[Token]:
        return (it for token in self._tokens for it in token.children or () if it.type in kinds)

    def blocks(self) -> Iterator[Block]:
        section, before = "", Token("", "", 0)
        for token in self._tokens:
            if before.type == "heading_open" and before.tag == "h2":
                section = token.content
            if token.type == "fence":
                is_run = not before.content.startswith("<!-- not run: ")
                yield Block(token.info, token.content, section, is_run)
            before = token

    def spans(self) -> list[str]:
        """What is between backticks."""
        return [it.content for it in self._inline("code_inline")]

    def links(self) -> list[str]:
        found = self._inline("link_open", "image")
        return [str(it.attrGet("href") or it.attrGet("src")) for it in found]

    def anchors(self) -> set[str]:
        """As GitHub makes them."""
        anchors: set[str] = set()
        for opening, title in zip(self._tokens, self._tokens[1:], strict=False):
            if opening.type == "heading_open":
                text = "".join(it.content for it in title.children or ())
                anchor = plain = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
                repeats = 0
                while anchor in anchors:
                    anchor = f"{plain}-{(repeats := repeats + 1)}"
                anchors.add(anchor)
        return anchors


@cache
def page(path: Path | str) -> Page:
    return Page(ROOT / path)


_PATTERNS = ("*.md", "docs/*.md", "benchmarks/*.md", "tests/storm/*.md")
PAGES = [page(path) for pattern in _PATTERNS for path in sorted(ROOT.glob(pattern))]
