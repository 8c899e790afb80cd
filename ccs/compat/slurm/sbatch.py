"""`sbatch`."""

import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import ccs
from ccs.client.command import plain_script, read_script
from ccs.client.options import Options
from ccs.compat.slurm.console import notice
from ccs.compat.slurm.directives import read_directives
from ccs.compat.slurm.island import connect
from ccs.compat.slurm.jobs import exit_status
from ccs.compat.slurm.notation import format_instant
from ccs.compat.slurm.options import SBATCH, SBATCH_VARIABLES, from_environment, overridden
from ccs.compat.slurm.request import batch_request
from ccs.model.errors import InvalidInput, Refused
from ccs.model.limits import MAX_SCRIPT_BYTES

_NOT_IN_AN_OFFER = ("requeue", "signal", "if_caught", "notify", "mail")


def main(words: Sequence[str]) -> int:
    given, operands = SBATCH.read(words, mixed=False)
    if operands[:1] == [":"]:
        raise InvalidInput("ccs has no heterogeneous jobs. Submit the parts one by one.")
    if "wrap" in given and operands:
        raise InvalidInput(f"--wrap takes no script, and so {operands[0]!r} is a stray argument.")
    if "wrap" in given:
        name, script = "wrap", os.fsencode(f"#!/bin/sh\n{given['wrap']}\n")
    elif operands:
        name, script = os.path.basename(operands[0]), read_script(operands[0])
    else:
        name, script = "sbatch", plain_script(sys.stdin.buffer.read(MAX_SCRIPT_BYTES + 1), "stdin")
    if not script.startswith(b"#!"):
        raise InvalidInput("This does not look like a batch script. Begin it with #!/bin/sh")

    in_script = {} if "wrap" in given else read_directives(name, script, notice)
    given = overridden(overridden(in_script, from_environment(SBATCH, SBATCH_VARIABLES)), given)
    output = "slurm-%A_%a.out" if "array" in given else "slurm-%j.out"
    given = {"job-name": name, "output": output} | given
    with connect(given, start=True) as client:
        options = batch_request(given, client, notice)
        if operands:
            options["label"] = options.get("label", {}) | {"script": os.path.abspath(operands[0])}
        if "test-only" in given:
            return _rehearse(client, options)
        job = client.submit(operands[1:], script=script, **options)
        # Clients take the first digits on stdout for the id, or its last word.
        if "parsable" in given:
            print(job.id, flush=True)
        elif "quiet" not in given:
            print(f"Submitted batch job {job.id}", flush=True)
            if job.start and sys.stderr.isatty():
                promised = "at the latest" if job.promised_start else "as planned now"
                notice(f"it starts at {format_instant(job.promised_start or job.start)} {promised}")
        if "wait" not in given:
            return 0
        client.wait(job)
        return max(map(exit_status, client.list(job.id, all=True)))


def _rehearse(client: "ccs.Client", options: Mapping[str, Any]) -> int:
    terms = {name: options[name] for name in options.keys() & Options.__optional_keys__}
    offers = client.offers(**{k: v for k, v in terms.items() if k not in _NOT_IN_AN_OFFER})
    if not offers:
        raise Refused("It has no start. `sinfo` shows which nodes are up.")
    start, cpus = format_instant(offers[0].start), offers[0].cpus
    notice(f"Job to start at {start} using {cpus} processors on {offers[0].node_count} nodes")
    return 0
