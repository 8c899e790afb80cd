"""Slurm's `squeue`, which lists waiting and running jobs."""

import os
import time
from collections.abc import Sequence

import ccs
from ccs.compat.slurm import column_format, json_output
from ccs.compat.slurm.connect import connect
from ccs.compat.slurm.job_fields import Job
from ccs.compat.slurm.job_filters import find, folded, in_queue
from ccs.compat.slurm.squeue_fields import FIELDS
from ccs.model.errors import InvalidInput, NotFound
from ccs.parsing.slurm.getopt import Given, Grammar, items
from ccs.parsing.slurm.notation import parse_number
from ccs.parsing.slurm.options import from_environment, option_variables

_GRAMMAR = Grammar(
    """A,account= h,noheader i,iterate= j,jobs|job? l,long M,clusters|cluster= n,name= O,Format=
    o,format= p,partition= q,qos= r,array R,reservation= S,sort= t,states= u,user|users=
    w,nodelist|nodes= me only-job-state start json helpformat helpFormat""",
    quietly="a,all hide local noconvert array-unique P,priority v,verbose federation sibling",
)
_FORMATS = {
    "start": "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R",
    "long": "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R",
    "only-job-state": "%.18i %.2t",
}
_VARIABLES = option_variables(
    "SQUEUE", "account partition qos sort states array", NAMES="name", USERS="user"
)
_USUAL = "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"


def main(words: Sequence[str]) -> int:
    given, operands = _GRAMMAR.read(words)
    if operands and "jobs" not in given:
        raise InvalidInput(f"{operands[0]!r} is a stray argument. For a job, write -j ID.")
    ids = list(filter(None, [given.get("jobs"), *operands]))  # -j's value may stand apart.
    given = from_environment(_GRAMMAR, _VARIABLES) | given
    if given.keys() & {"helpformat", "helpFormat"}:
        print(column_format.listing(FIELDS, by_letter="helpformat" in given))
        return 0
    given.setdefault("states", "PD" if "start" in given else "all" if "json" in given else "PD,R")
    columns = _columns(given)
    pause = parse_number(given["iterate"]) if "iterate" in given else 0
    with connect(given) as client:
        if "me" in given:
            given["user"] = client.access.whoami().user
        while True:
            jobs = _jobs(client, given, ids)
            if "json" in given:
                json_output.show("jobs", map(json_output.queued_job, jobs))
                return 0
            if ("long" in given or pause) and "noheader" not in given:
                print(time.ctime())
            column_format.show(columns, jobs, header="noheader" not in given)
            if not pause:
                return 0
            print(flush=True)
            time.sleep(pause)


def _columns(given: Given) -> list[column_format.Column[Job]]:
    own = next((text for name, text in _FORMATS.items() if name in given), None)
    if "format" in given:
        return column_format.by_letter(given["format"], FIELDS)
    if names := given.get("Format") or (not own and os.environ.get("SQUEUE_FORMAT2")):
        return column_format.by_name(names, FIELDS)
    return column_format.by_letter(own or os.environ.get("SQUEUE_FORMAT") or _USUAL, FIELDS)


def _jobs(client: "ccs.Client", given: Given, ids: Sequence[str]) -> list[Job]:
    jobs = in_queue(client, ids, given)
    if not jobs and len(items(",".join(ids))) == 1 and not find(client, ids):
        raise NotFound(ids[0])
    if "array" not in given and "start" not in given:
        jobs = folded(jobs)
    jobs.sort(key=lambda job: job.record.id)
    keys = given.get("sort") or ("S" if "start" in given else "P,t")
    return column_format.in_order(jobs, keys, FIELDS)
