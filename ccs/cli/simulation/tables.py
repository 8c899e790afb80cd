"""What `simulate` shows in a terminal: its progress, and then its tables."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import click

from ccs.cli.common.output import Styled, say, width_of
from ccs.simulator.comparison import Entry, Figure, breakdown, figures_in, headline, winners
from ccs.simulator.experiment import Progress

Rows = Sequence[Sequence[str]]


@contextmanager
def progress_bar(jobs: int) -> Iterator[Progress]:
    with click.progressbar(
        length=jobs,
        label="Replaying",
        file=sys.stderr,
        hidden=not sys.stderr.isatty(),
        update_min_steps=max(jobs // 500, 1),
    ) as bar:
        yield bar.update
        bar.update(jobs)


def print_comparison(entries: Sequence[Entry], breakdowns: Sequence[str]) -> None:
    """Print every figure if the entries fit side by side, or else fewer, with a row per entry."""

    def cell(entry: Entry, figure: Figure, spread: bool = True) -> str:
        text = entry.text(figure, spread)
        return Styled(text, fg="green") if entry.label in winners(entries, figure) else text

    figures = figures_in(entries)
    rows = [["", *(entry.label for entry in entries)]]
    rows += ([figure.title, *(cell(entry, figure) for entry in entries)] for figure in figures)
    counts: list[list[str]] = []
    if not _fits(rows):
        main = [figure for figure in figures if figure.short]
        rows = [["", *(figure.short for figure in main)]]
        rows += ([e.label, *(cell(e, f, spread=f is main[0]) for f in main)] for e in entries)
        if rare := [figure for figure in figures if figure.rare and not figure.short]:
            counts = [["", *(figure.title for figure in rare)]]
            counts += ([entry.label, *map(entry.text, rare)] for entry in entries)
    say(Styled(entries[0].results[0].run.workload.name, bold=True), ": ", headline(entries))
    say()
    _print_table(rows)
    if counts:
        say()
        _print_table(counts)
    if (seeds := len(entries[0].results)) > 1:
        say(f"Means over {seeds} seeds, ± their standard error.")
    for name in breakdowns:
        say()
        say(f"Mean wait / bounded slowdown by {name}")
        _print_table(breakdown(entries, name))


def _widths(rows: Rows) -> list[int]:
    return [max(map(width_of, column)) for column in zip(*rows, strict=True)]


def _fits(rows: Rows) -> bool:
    return sum(width + 2 for width in _widths(rows)) - 2 <= shutil.get_terminal_size().columns


def _print_table(rows: Rows) -> None:
    """Print a table without cutting anything, since labels often differ only at their ends."""
    first, *widths = _widths(rows)
    stacked = sys.stdout.isatty() and not _fits(rows)
    for number, (label, *cells) in enumerate(rows):
        if stacked and label:
            say(label)
        pieces = [] if stacked else [label, " " * (first - width_of(label))]
        for text, width in zip(cells, widths, strict=True):
            pieces += " " * (width + 2 - width_of(text)), text if number else Styled(text, dim=True)
        say(*pieces)
