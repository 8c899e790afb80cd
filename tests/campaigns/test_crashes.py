import contextlib
import os
import random
import signal

import psutil
import pytest

from tests.campaigns.jobs import AWAIT, results, running
from tests.harness import FOUR_NODES, wait_for

pytestmark = pytest.mark.slow

PILOT = "ccs.campaigns.pilot"
# One try in ten fails, after it has written half a result.
FLAKY_SUM = """BEGIN { printf "sum "; srand(seed); if (rand() < 0.1) exit 1 }
{ sum += $1 } END { print sum }"""


def farm_under_fire(island, ids, victims):
    """Each victim is killed when its share of the tasks is done."""
    (island.workdir / "ids.txt").write_text("".join(f"{id}\n" for id in range(1, ids + 1)))
    (island.workdir / "sum.awk").write_text(FLAKY_SUM)
    script = "exec awk -v seed=$$ -f sum.awk {input}"
    line = ["--input", "ids.txt", "--lines", 10, "--retries", 10, "--", "sh", "-c", script]
    id, campaigns, tasks = island.json("map", *line)["id"], island.client().campaigns, ids // 10
    luck = random.Random(1)

    def kill_a_pilot():
        with contextlib.suppress(psutil.NoSuchProcess, IndexError):
            luck.choice(running(island, PILOT)).kill()
            return True

    for number, victim in enumerate(victims):
        wait_for(lambda: campaigns.get(id).tasks.done > 0.8 * tasks * number / len(victims), 170)  # noqa: B023
        if victim == PILOT:
            wait_for(kill_a_pilot, 90)
        else:
            os.kill(island.pids()[victim], signal.SIGKILL)
    ended = campaigns.wait(id)

    assert (ended.state, ended.tasks.done) == ("done", tasks)
    sums = {f"{n + 1:07}.out": f"sum {sum(range(10 * n + 1, 10 * n + 11))}\n" for n in range(tasks)}
    assert results(island) == sums
    return {group.kind: group.tries for group in ended.failures}


@pytest.mark.timeout(600)
def test_100030_ids_give_exactly_10003_right_results_through_failures_and_kills(island):
    victims = [PILOT, PILOT, "campaigns", PILOT, "access", PILOT, "planning", PILOT]
    failures = farm_under_fire(island, 100_030, victims)
    assert 900 < failures["exit 1"] < 1400
    assert failures["lost"]


def test_a_late_duplicate_never_overwrites_a_result(island):
    campaigns = island.client().campaigns
    # The first try is ready to stage out while its pilot is frozen, and outlives its job's end.
    script = f"if mkdir first; then {AWAIT}; echo late; touch ready; else echo timely; fi"
    id = campaigns.create(
        {"pilots": {"lease": "3s"}, "steps": [{"name": "s", "command": script}]},
        directory=island.workdir,
    ).id
    wait_for((island.workdir / "first").exists, 90)
    (pilot,) = running(island, PILOT)
    shepherd = pilot.parent()
    for process in (shepherd, pilot):
        process.suspend()
    (island.workdir / "go").touch()
    wait_for((island.workdir / "ready").exists)
    assert campaigns.wait(id).state == "done"

    pilot.resume()
    wait_for(lambda: pilot.status() == psutil.STATUS_ZOMBIE)
    shepherd.resume()
    assert results(island) == {"s.out": "timely\n"}
    (task,) = campaigns.tasks(id)
    assert [each.ending for each in task.tries][-2:] == ["lost", "done"]


def test_running_tasks_go_on_through_the_death_of_the_service_and_a_restart(island):
    script = f"echo {{item}} >>begun; {AWAIT}; echo {{item}}"
    id = island.json("map", "--range", "1-3", "--pilots", 1, "--", "sh", "-c", script)["id"]
    campaigns = island.client().campaigns
    wait_for((island.workdir / "begun").exists, 90)
    os.kill(island.pids()["campaigns"], signal.SIGKILL)
    island.ccs("restart")
    (island.workdir / "go").touch()
    assert campaigns.wait(id).state == "done"
    assert sorted((island.workdir / "begun").read_text().split()) == ["1", "2", "3"]


def test_a_task_that_is_stopped_with_its_pilot_leaves_no_half_result(island):
    script = f"trap 'exit 0' TERM; echo begin; if mkdir first; then {AWAIT}; fi; echo end"
    id = island.json("map", "--range", "1-1", "--retries", 0, "--", "sh", "-c", script)["id"]
    client = island.client()
    wait_for((island.workdir / "first").exists, 90)
    client.cancel(client.campaigns.get(id).pilots[0].job)
    assert client.campaigns.wait(id).state == "done"
    assert results(island) == {"0000001.out": "begin\nend\n"}


def test_background_pilots_give_way_and_keep_to_their_partitions_limit(start_island):
    island = start_island(
        FOUR_NODES.replace("n[1-4]", "n1").replace("sharing", 'max_time = "5m"\nsharing')
    )
    line = [
        "--range",
        "1-2",
        "--background",
        "--retries",
        0,
        "--",
        "sh",
        "-c",
        f"touch up; {AWAIT}",
    ]
    id, client = island.json("map", *line)["id"], island.client()
    wait_for((island.workdir / "up").exists, 90)
    island.ccs("run", "--time", "1m", "--", "touch", "go")
    done = client.campaigns.wait(id)
    assert (done.state, done.failures[0].example.ending) == ("done", "lost")
    wait_for(lambda: not client.list())


def test_status_says_so_when_tasks_are_too_long_for_their_pilots(island):
    id = island.json("map", "--range", "1-1", "--pilot-time", "8s", "--", "sleep", "600")["id"]
    campaigns = island.client().campaigns
    warnings = wait_for(lambda: campaigns.get(id).warnings, 120)
    assert "too long for" in warnings[0]


def test_a_task_that_outlasts_the_longest_pilot_fails_at_once(island):
    island.env["CCS_LONGEST_LIMIT"] = "5"
    id = island.json("map", "--range", "1-1", "--pilot-time", "5s", "--", "sleep", "600")["id"]
    del island.env["CCS_LONGEST_LIMIT"]
    [*_, group] = island.client().campaigns.wait(id, 120).failures
    assert (group.tries, group.tasks) == (1, 1)
    assert "lets a job run for 5s" in group.example.message
