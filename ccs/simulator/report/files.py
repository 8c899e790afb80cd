"""What a simulation leaves on disk. Each function returns what it wrote."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

from ccs.simulator.comparison import Entry
from ccs.simulator.report.charts import charts_of
from ccs.simulator.report.page import page


def write_page(entries: Sequence[Entry], path: Path, command: str) -> Path:
    path.write_text(page(entries, charts_of(entries), command), "utf-8", errors="replace")
    return path


def write_charts(entries: Sequence[Entry], directory: Path) -> Path:
    directory.mkdir(parents=True, exist_ok=True)
    for name, chart in charts_of(entries).items():
        (directory / f"{name}.svg").write_text(chart.svg(), "utf-8")
    return directory


def write_jobs(entries: Sequence[Entry], path: Path) -> list[Path]:
    """Several results get a file each, with what sets them apart before the suffix."""
    written = []
    for entry in entries:
        for result in entry.results:
            parts = [path.stem]
            if len(entries) > 1:
                parts.append(re.sub(r"[^\w.]+", "-", entry.label))
            if len(entry.results) > 1:
                parts.append(f"seed{result.run.scenario.seed}")
            written.append(own := path.with_stem(".".join(parts)))
            with own.open("w", encoding="utf-8", newline="") as file:
                rows = csv.writer(file, lineterminator="\n")
                rows.writerow(["job", "submit", "start", "end", "procs"])
                rows.writerows(
                    (job.id, job.submit, start, end, job.cpus)
                    for job, start, end, _ in result.trace
                )
    return written
