"""The simulator is worth something only if an island does what it says."""

import getpass
import json

from ccs.model.time import HOUR
from tests.harness import FOUR_NODES
from tests.simulator.stories import job, replayed, starts, workload

# The limits lie so far apart that the seconds which a live island takes cannot change its plan.
LOG = workload(
    job(0, 50, cpus=3, estimate=7 * HOUR),
    job(1, 20, cpus=4, estimate=3 * HOUR),
    job(2, 30, cpus=2, estimate=13 * HOUR),
    job(3, 12, cpus=1, estimate=2 * HOUR),
    job(4, 41, cpus=1, estimate=17 * HOUR),
    job(5, 22, cpus=1, estimate=1 * HOUR),
    job(60, 9, cpus=3, estimate=29 * HOUR),
    job(61, 5, cpus=1, estimate=5 * HOUR),
)


def play(island):
    """The starts, on the log's clock. A job runs until that clock says that it is over."""
    client = island.client()
    events = [(job.submit, position) for position, job in enumerate(LOG.jobs)]
    ids, started = {}, {}
    while events:
        events.remove(event := min(events))
        now, position = event
        gate = island.workdir / f"over-{position}"
        if position in ids:
            gate.touch()
            client.wait(ids[position], timeout=60)
        else:
            command = ["sh", "-c", 'until [ -e "$0" ]; do sleep 0.02; done', gate]
            size = {"nodes": LOG.jobs[position].cpus, "time": LOG.jobs[position].estimate}
            ids[position] = client.submit(command, chdir=island.workdir, **size).id
        running = {record.id for record in client.list(states=["running"])}
        for position, id in ids.items():
            if id in running and position not in started:
                started[position] = now
                events.append((now + LOG.jobs[position].run, position))
    return [started[position] for position in sorted(started)]


def test_a_live_island_starts_the_same_jobs_in_the_same_order(start_island):
    island = start_island(FOUR_NODES)
    simulated = starts(replayed(LOG))
    assert simulated != sorted(simulated), "the log must make the planner backfill"
    assert play(island) == simulated

    # And what it did comes back as a log, by each of the three ways.
    saved = island.ccs("ls", "--all", "--json").stdout
    exported = island.ccs("export").stdout
    results = [
        island.json("simulate", "island"),
        json.loads(island.ccs("simulate", "--json", "-", "--processors", 8, input=saved).stdout),
        json.loads(island.ccs("simulate", "--json", "-", input=exported).stdout),
    ]
    assert [(result["jobs"], result["skipped"]) for result in results] == [(8, 0)] * 3
    assert len({result["utilisation"] for result in results}) == 1
    assert "no estimate" not in exported

    # The island's accounts of today bind the replay of its history.
    client = island.client()
    client.access.set_account("lab", add=[getpass.getuser()])
    charged = client.submit(["true"], chdir=island.workdir, nodes=2, time=60, account="lab")
    client.wait(charged.id, timeout=60)
    client.access.set_account("lab", limits={"max_cpus_per_job": 1})
    assert island.json("simulate", "island")["skipped"] == 1
    advice = json.loads(island.ccs("admin", "recommend", "--json").stdout)
    assert {replay["skipped"] for replay in advice["replays"]} == {1}
