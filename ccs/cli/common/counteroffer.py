"""A refusal with commands that would work, and on a terminal the choice among them."""

import os
import shlex
import sys
from collections.abc import Sequence
from typing import NamedTuple

from ccs.cli.common.output import notice, printable
from ccs.model.errors import Refused


class Proposal(NamedTuple):
    summary: str
    words: list[str]
    """The command line, without the `ccs`."""


class Counteroffer(Refused):
    def __init__(self, refusal: Refused, proposals: Sequence[Proposal]) -> None:
        super().__init__(str(refusal), refusal.offers)
        self.proposals = proposals


def lines(proposals: Sequence[Proposal]) -> list[str]:
    width = max((len(proposal.summary) for proposal in proposals), default=0)
    return [f"{summary:{width}}    {shlex.join(['ccs', *words])}" for summary, words in proposals]


def pick(proposals: Sequence[Proposal], *, may_ask: bool) -> Proposal | None:
    """List the proposals, and on a terminal ask the user to pick one."""
    asks = may_ask and bool(proposals) and is_attended()
    numbered = {str(number): proposal for number, proposal in enumerate(proposals, 1)}
    for number, line in zip(numbered, lines(proposals), strict=True):
        notice(f"  {number}  {line}" if asks else f"  {line}")
    choices = "1" if len(proposals) == 1 else f"1-{len(proposals)}"
    while asks and (answer := ask(f"Take one? [{choices}, or Enter for none]")):
        if answer in numbered:
            return numbered[answer]
        asks = answer not in ("n", "no", "none", "q")
    return None


def ask(question: str) -> str:
    """Ask a question and return the answer in lower case, or "" after Ctrl-C or Ctrl-D."""
    try:
        print(printable(question), end=" ", file=sys.stderr, flush=True)
        answer = sys.stdin.readline()
    except KeyboardInterrupt:
        answer = ""
    if not answer:
        notice()
    return answer.strip().lower()


def is_attended() -> bool:
    return is_ours(0) and os.isatty(1) and os.isatty(2)


def is_ours(descriptor: int) -> bool:
    """Whether the descriptor is a terminal that no other job of the shell has in the foreground."""
    try:
        return os.tcgetpgrp(descriptor) == os.getpgrp()
    except OSError:
        return os.isatty(descriptor)
