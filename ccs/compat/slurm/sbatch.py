"""Slurm's `sbatch`, which submits a batch script."""

import contextlib
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import ccs
from ccs.client.results import Receipt
from ccs.compat.slurm.allocation import told_start
from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.console import held_notices, is_read_as_one, notice, printable
from ccs.compat.slurm.job_fields import NOTICES, exit_status
from ccs.model.errors import InvalidInput, Refused
from ccs.model.limits import MAX_LABELS, MAX_LABELS_LENGTH, MAX_SCRIPT_BYTES
from ccs.parsing.command import plain_script, read_script
from ccs.parsing.script import Script, terms_of
from ccs.parsing.slurm.getopt import Given
from ccs.parsing.slurm.notation import format_instant
from ccs.parsing.slurm.options import (
    SBATCH,
    SBATCH_VARIABLES,
    forget_outer_job,
    from_environment,
    overridden,
)


def main(words: Sequence[str]) -> int:
    forget_outer_job()
    given, operands = SBATCH.read(words, mixed=False)
    if operands[:1] == [":"]:
        raise InvalidInput("ccs has no heterogeneous jobs. Submit the parts one by one.")
    if "wrap" in given and operands:
        raise InvalidInput(f"--wrap takes no script, and so {operands[0]!r} is a stray argument.")
    if "wrap" in given:  # A leading `:` keeps its lines from being read as #! or options.
        path, text = "wrap", os.fsencode(f":\n{given['wrap']}\n")
    elif operands:
        path, text = operands[0], read_script(operands[0])
    else:
        path, text = "sbatch", plain_script(sys.stdin.buffer.read(MAX_SCRIPT_BYTES + 1), "stdin")
    if not (text.startswith(b"#!") or "wrap" in given):
        raise InvalidInput("This does not look like a batch script. Begin it with #!/bin/bash")

    with contextlib.ExitStack() as stack:
        with held_notices() as notices:  # The id comes first.
            script = Script(path, text, notice)
            given = overridden(from_environment(SBATCH, SBATCH_VARIABLES), given)
            options = script.job({}, sbatch=given)
            if operands:
                options["label"] = options.get("label", {}) | {"script": os.path.abspath(path)}
            given = (script.slurm or {}) | given
            # R's batchtools merges the streams, and takes all up to the next space for the id.
            only_id = is_read_as_one() and ("parsable" in given or "quiet" not in given)
            if only_id and notices:
                options["label"] = _with_notices(options.get("label", {}), notices)
            client = stack.enter_context(connect(given, start=True))
            if "test-only" in given:
                return _print_start(client, options)
            job = client.submit(operands[1:], **options)
            _print_id(job, given)
            if only_id:
                notices.clear()
        if "wait" not in given:
            return 0
        client.wait(job)
        return max(map(exit_status, client.list(job.id, all=True)))


def _with_notices(labels: Mapping[str, str], notices: Sequence[str]) -> dict[str, str]:
    """Add the notices to a job's labels, as far as there is room. They are its SystemComment."""
    room = MAX_LABELS_LENGTH - sum(map(len, [*labels, *labels.values(), NOTICES]))
    fits = room > 0 and len(labels) < MAX_LABELS
    return {**labels, NOTICES: printable(" ".join(notices))[:room]} if fits else dict(labels)


def _print_id(job: Receipt, given: Given) -> None:
    for warning in () if "quiet" in given else job.warnings:
        notice(warning)
    if "parsable" in given:
        print(job.id, flush=True)
    elif "quiet" not in given:
        print(f"Submitted batch job {job.id}", flush=True)
        if job.start and sys.stderr.isatty():
            notice(f"it starts {told_start(job)}")


def _print_start(client: "ccs.Client", options: Mapping[str, Any]) -> int:
    offers = client.offers(job=True, **terms_of(options))
    if not offers:
        raise Refused("It has no start. `sinfo` shows which nodes are up.")
    start, cpus = format_instant(offers[0].start), offers[0].cpus
    notice(f"Job to start at {start} using {cpus} processors on {offers[0].node_count} nodes")
    return 0
