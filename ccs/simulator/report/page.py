"""The report: one HTML file."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib.metadata import version
from typing import Final

from ccs.simulator import comparison
from ccs.simulator.report.svg import Chart, colour

_STYLE: Final = """
body { font: 15px/1.5 system-ui, sans-serif; color: #222; background: #fff;
       max-width: 1080px; margin: 2.5em auto; padding: 0 1em }
h1 { margin: 0; font-size: 1.7em; overflow-wrap: anywhere }
h2 { margin: 2em 0 .6em; font-size: 1.2em; border-bottom: 1px solid #ddd }
p, li, summary { color: #555 }
summary { cursor: pointer; margin: .4em 0 }
code { overflow-wrap: anywhere }
.table { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25em .9em; text-align: right; border-bottom: 1px solid #eee }
td { white-space: nowrap }
th:first-child, td:first-child { text-align: left; padding-left: 0 }
th i { display: inline-block; width: .75em; height: .75em; border-radius: 2px; margin-right: .4em }
td b { background: #e2f3ea; padding: .1em .35em; margin: 0 -.35em; border-radius: 3px }
.charts { display: flex; flex-wrap: wrap; gap: 28px 20px }
svg { max-width: 100%; height: auto }
"""


def page(entries: Sequence[comparison.Entry], charts: dict[str, Chart], command: str) -> str:
    """Render the report. `command` is the command line that made the results."""
    log = entries[0].results[0].run.workload
    seeds = len(entries[0].results)
    repeats = f" Means over {seeds} seeds ± their standard error; the rest is of the first seed."
    remarks = "".join(f"<li>{escape(remark)}</li>" for remark in comparison.remarks_on(entries))
    digest = f" The log's SHA-256 is <code>{log.sha256}</code>." if log.sha256 else ""
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(log.name)}, replayed by ccs</title>
<link rel="icon" href="data:,">
<style>{_STYLE}</style>
<h1>{escape(log.name)}</h1>
<p>{escape(comparison.headline(entries))}</p>
<h2>Comparison</h2>
{_comparison(entries)}
<p>Bounded slowdown is response over run time, with run times under 10 s counted as 10 s. The error
of the planned start is its mean distance from the real one, as told at submit to jobs that waited.
A queue tells no start.{repeats if seeds > 1 else ""}</p>
<h2>Who waits</h2>
{_charts(chart for name, chart in charts.items() if name.startswith(("wait", "slowdown")))}
{"".join(_breakdown(entries, name) for name in comparison.BREAKDOWNS)}
<h2>Over time</h2>
{_charts([charts["utilisation"], charts["backlog"]])}
<h2>What ran when</h2>
<p>Each box is a job, or a part of one; point at it to see which. White is idle.</p>
{_charts(chart for name, chart in charts.items() if name.startswith("gantt"))}
<h2>How this was made</h2>
<p>By ccs {version("ccs-planner")}, with <code>{escape(command)}</code>.{digest}</p>
<ul>{remarks or "<li>No job was skipped or altered.</li>"}</ul>
<details><summary>Parameters</summary>{_parameters(entries)}</details>
</html>
"""


def _comparison(entries: Sequence[comparison.Entry]) -> str:
    heads = [
        f'<i style="background:{colour(series)}"></i>{escape(entry.label)}'
        for series, entry in enumerate(entries)
    ]
    rows = [["", *heads]]
    for figure in comparison.figures_in(entries):
        best = comparison.winners(entries, figure)
        cells = (f"<b>{e.text(figure)}</b>" if e.label in best else e.text(figure) for e in entries)
        rows.append([figure.title, *cells])
    return _table(rows)


def _breakdown(entries: Sequence[comparison.Entry], name: str) -> str:
    rows = [list(map(escape, row)) for row in comparison.breakdown(entries, name, most=100)]
    summary = f"Mean wait / bounded slowdown by {name}"
    return f"<details><summary>{summary}</summary>{_table(rows)}</details>"


def _parameters(entries: Sequence[comparison.Entry]) -> str:
    columns = [entry.results[0].run.scenario.parameters() for entry in entries]
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [["", *(entry.label for entry in entries)]]
    rows += ([name, *(str(column.get(name, "-")) for column in columns)] for name in names)
    return _table([list(map(escape, row)) for row in rows])


def _table(rows: Sequence[Sequence[str]]) -> str:
    """The cells are HTML, and the first row is the head."""
    lines = (
        "".join(f"<td>{cell}</td>" if number else f"<th>{cell}</th>" for cell in row)
        for number, row in enumerate(rows)
    )
    return f'<div class="table"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'


def _charts(charts: Iterable[Chart]) -> str:
    return f'<div class="charts">{"".join(chart.svg() for chart in charts)}</div>'
