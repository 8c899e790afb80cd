"""The command `ccs top`."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

import click

import ccs
from ccs.cli.common.options import ID, pass_client
from ccs.cli.common.output import Styled, print_json, printable, say, shorten, table, width_of
from ccs.cli.views.screen import can_redraw, keep_drawing
from ccs.client.results import Record
from ccs.display import use, wording
from ccs.model.hosts import fold_hosts
from ccs.model.notation import count, gpus_in_words

if TYPE_CHECKING:
    from ccs.client.top import RunningJob, Top

_SECONDS = 2
_OTHER_LINES = 6
"""The lines of a screen that are kept for the headings, the notes and the cursor."""
_LEAST_ROWS = 3
_TEXTS = ("NAME", "USER", "NODES")
"""Only these columns are cut, since a cut figure would mislead."""
_READABLE_WIDTH = 7
_NEARLY_FULL = 0.9


@click.command()
@click.argument("ids", type=ID, nargs=-1, metavar="[ID]...")
@click.option("-u", "--user", metavar="NAME", help="Only this user's.")
@click.option("--mine", is_flag=True, help="Only yours.")
@click.option("--once", is_flag=True, help="Print once, as in a pipe.")
@pass_client
def top(
    client: "ccs.Client",
    ids: tuple[str, ...],
    user: str | None,
    mine: bool,
    once: bool,
    as_json: bool,
) -> None:
    """Watch what each running job uses of what it has asked for, and see who is next.

    In a terminal it refreshes until you press q. LOAD is the mean of the job's GPUs, in per cent
    of a whole GPU.

    \b
    Examples:
      ccs top
      ccs top --mine --once
      ccs top 7 --json
    """
    if mine and user:
        raise click.UsageError("Give --mine or --user, not both.")
    fetch = partial(client.top, *ids, user=client.access.whoami().user if mine else user)
    if as_json:
        print_json([_document(job) for job in fetch().running])
    elif once or not can_redraw():
        _draw(fetch())
    else:
        keep_drawing(lambda: fetch(most=shutil.get_terminal_size().lines), _draw_screen, _SECONDS)


def _document(job: "RunningJob") -> dict[str, object]:
    record = job.record
    asked = "name", "user", "nodes", "start", "time_limit", "cpus", "memory_mib", "gpus"
    used = "time", "cpus_used", "memory_used_mib", "gpu_load", "gpu_memory_used_mib"
    return {
        "id": record.id,
        **{
            key: getattr(record, key) for key in ("array_id", "array_index", *asked, "gpu_fraction")
        },
        "gpu_memory_mib": job.gpu_memory_mib,
        **{key: job.sample and getattr(job.sample, key) for key in used},
        "idle_gpus": job.idle_gpus,
        "measured_nodes": job.measured_nodes,
    }


def _draw_screen(found: "Top") -> None:
    now = datetime.now(UTC).astimezone()
    say(Styled(f"ccs top, {now:%H:%M:%S}", bold=True), Styled("   q quits", dim=True))
    kept = _OTHER_LINES + (len(found.next) + 2 if found.next else 0)
    rows = max(shutil.get_terminal_size().lines - kept, _LEAST_ROWS)
    has_more = found.has_more or len(found.running) > rows
    _draw(replace(found, running=found.running[:rows], has_more=has_more))


def _draw(found: "Top") -> None:
    if found.running:
        _print_fitted([*map(_running_row, found.running)], spare=("NODES", "TIME"))
    else:
        say("No job runs.")
    if found.has_more:
        say(Styled("More jobs run. Try --mine, --user, or `ccs top | less`.", dim=True))
    gaps = [use.gap(job) for job in found.running]
    if emulated := gaps.count("emulated"):
        say(Styled(f"Emulated, and so without figures: {count(emulated, 'job')}.", dim=True))
    if silent := sum(gap not in ("", "emulated") for gap in gaps):
        say(Styled(f"Not measured on all nodes: {count(silent, 'job')}, marked with *.", dim=True))
    if found.next:
        say()
        _print_fitted([*map(_waiting_row, found.next)], spare=("AT THE LATEST",))


def _running_row(job: "RunningJob") -> dict[str, str]:
    record, now = job.record, job.sample
    memory = f"{use.size(now.memory_used_mib if now else None)}/{use.size(record.memory_mib)}"
    if now and now.memory_used_mib > _NEARLY_FULL * record.memory_mib:
        memory = Styled(memory, fg="yellow")
    load = use.load(now.gpu_load if now else None)
    if mark := use.idle_mark(job):
        load = Styled(mark if mark == "idle" else f"{load}, {mark}", fg="yellow", bold=True)
    gpu_memory = use.size(now.gpu_memory_used_mib if now else None)
    if job.gpu_memory_mib:
        gpu_memory += f"/{use.size(job.gpu_memory_mib)}"
    return {
        "ID": record.ref + ("" if use.gap(job) in ("", "emulated") else "*"),
        "NAME": record.name,
        "USER": record.user,
        "NODES": fold_hosts(record.nodes),
        "CPUS": f"{use.cpus(now.cpus_used if now else None)}/{record.cpus}",
        "MEMORY": memory,
        "GPUS": f"{record.gpu_fraction or record.gpus:g}" if record.gpus else "",
        "LOAD": load if record.gpus else "",
        "GPU MEM": gpu_memory if record.gpus else "",
        "TIME": use.time_so_far(record),
    }


def _waiting_row(record: Record) -> dict[str, str]:
    gpus = f", {gpus_in_words(record.gpu_fraction or record.gpus)}" if record.gpus else ""
    start = record.probable_start or record.submitted
    return {
        "NEXT": record.ref,
        "NAME": record.name,
        "USER": record.user,
        "GETS": count(record.cpus, "CPU") + gpus,
        "PROBABLY": wording.when(start),
        "AT THE LATEST": wording.latest(record),
    }


def _print_fitted(rows: Sequence[dict[str, str]], spare: Sequence[str]) -> None:
    """Fit the terminal, or 80 columns in a pipe: drop the `spare` columns, and cut the texts."""
    room = shutil.get_terminal_size().columns
    widths = {
        head: max(len(head), *(width_of(printable(row[head])) for row in rows))
        for head in rows[0]
        if any(row[head] for row in rows)
    }

    def cut(most: int) -> dict[str, int]:
        return {head: min(it, most) if head in _TEXTS else it for head, it in widths.items()}

    def fits(most: int) -> bool:
        return sum(width + 2 for width in cut(most).values()) - 2 <= room

    for head in spare:
        if not fits(_READABLE_WIDTH):
            widths.pop(head, None)
    least = len("NAME")
    widths = cut(next(filter(fits, range(room, least, -1)), least))
    cells = (
        [shorten(printable(row[h]), w) if h in _TEXTS else row[h] for h, w in widths.items()]
        for row in rows
    )
    table(list(widths), cells)
