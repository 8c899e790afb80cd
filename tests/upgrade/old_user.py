"""A user's program that runs under the release, and stays alive while ccs is upgraded under it.

It imports the release's own `tests` package. It fills the island and prints what it sees. After a
line on stdin, it prints what it sees then, and at last the result of an executor's call.
"""

import json
import subprocess
import sys
from pathlib import Path

import ccs
from tests.harness import wait_for
from tests.samples import life, sample

WAIT = f"until [ -e '{Path.cwd()}/gate' ]; do sleep 0.1; done"


def run(*words):
    return subprocess.check_output(words, text=True, stdin=subprocess.DEVNULL)


def start_session(*options):
    return int(json.loads(run("ccs", "session", "start", "echo", "--json", *options))["id"])


def start_campaign(client, name, **pilots):
    step = {"name": name, "range": "1-3", "command": f"touch '{Path.cwd()}/{name}'; {WAIT}"}
    pilots |= {"max": 1, "cpus": 1, "time": "20m", "logs": "."}
    return client.campaigns.create({"out": f"{name}-out", "steps": [step], "pilots": pilots}).id


def start_work(client):
    """The job takes all of the partition `later`, so that other work waits there."""
    script = f"touch began; {WAIT}; ccs exec -- printenv CCS_JOB_ID; exit 5"
    options = {"partition": "later", "exclusive": True, "time": "30m", "output": "running.out"}
    job = client.submit(["sh", "-c", script], name="Running", label={"by": "hand"}, **options)
    started = {"job": job.id, "session": start_session(), "campaign": start_campaign(client, "now")}
    wait_for(lambda: Path("began").exists() and Path("now").exists(), 90)
    wait_for(lambda: '"ready"' in run("ccs", "session", "show", "--json", str(started["session"])))
    return started


def queue_work(client):
    """Each of these has a stored command that names a module of the release."""
    run("ccs", "slurm", "install", "slurm")
    Path("batch.sh").write_text("#!/bin/sh\nsrun printenv SLURM_JOB_ID\n")
    batch = run("slurm/sbatch", "--parsable", "-plater", "-t5", "-obatch.out", "batch.sh")
    parts = [
        ccs.Part("sample", ["printenv", "CCS_PARTS"], partition=name, output=f"part-{name}.out")
        for name in ("real", "later")
    ]
    with ccs.Islands({"sample": ccs.Client()}) as islands:
        group = islands.coallocate(parts, cpus=1, time="5m")
    queued = {
        "batch": int(batch),
        "parts": [part.record.id for part in group.parts],
        "session": start_session("--partition", "later"),
        "campaign": start_campaign(client, "later", partition="later"),
    }
    wait_for(lambda: client.list(label={"campaign": str(queued["campaign"])}))
    return queued


def main():
    with ccs.Client(patient=True) as client:
        life.grant(client)
        life.finish_some(client)
        life.run_campaigns(client)
        life.plan_some(client)
        ids = {"running": start_work(client), "queued": queue_work(client)}
        with ccs.Executor(client, partition="later", time="5m") as executor:
            call = executor.submit(lambda: 6 * 7)
            print(json.dumps([ids, sample.shown(client, client)]), flush=True)
            sys.stdin.readline()
            print(json.dumps(sample.shown(client, client)), flush=True)
            print(call.result(), flush=True)


if __name__ == "__main__":
    main()
