import hashlib
import json
import sys
from pathlib import Path

import pytest

from tests.campaigns.jobs import campaign_json, provenance, results, run_file
from tests.harness import FOUR_NODES
from tests.needs import real_data

pytestmark = pytest.mark.slow

WORD_COUNT = """
[[steps]]
name = "lower"
glob = "*.txt"
command = ["tr", "A-Z", "a-z"]

[[steps]]
name = "shuffle"
after = "lower"
lines = 1
command = "for word in $(cat); do echo $word >> {outdir}/$word; done"

[[steps]]
name = "count"
after = "shuffle"
by = "file"
command = "echo {key} $(wc -l)"

[[steps]]
name = "report"
after = "count"
gather = true
command = ["cat", "{inputs}"]
suffix = ".txt"
"""


def test_map_and_reduce_count_words_and_redo_only_what_a_change_touches(island):
    (island.workdir / "a.txt").write_text("To be\nor not to be\n")
    (island.workdir / "b.txt").write_text("be\n")
    first = run_file(island, WORD_COUNT)
    assert results(island)["report/all.txt"] == "be 3\nnot 1\nor 1\nto 2\n"

    tasks = provenance(island, first)
    made = {file["url"]: file["sha256"] for task in tasks for file in task["outputs"]}
    assert made == {url: hashlib.sha256(Path(url).read_bytes()).hexdigest() for url in made}
    report = tasks[-1]
    assert report["command"] == ["cat", "{inputs}"]
    assert [made[file["url"]] for file in report["inputs"]] == [
        f["sha256"] for f in report["inputs"]
    ]
    assert len(report["inputs"]) == 4

    (island.workdir / "b.txt").write_text("OR\n")
    second = run_file(island, WORD_COUNT, "--resume")
    assert "shuffle/b.txt.0001/be" in results(island, f"results.{first['id']}")
    assert "shuffle/b.txt.0001/be" not in results(island)
    assert results(island)["report/all.txt"] == "be 2\nnot 1\nor 2\nto 2\n"
    assert [step["tasks"]["skipped"] for step in second["steps"]] == [1, 2, 2, 0]


def test_an_input_moves_on_while_another_is_still_in_the_first_step(island):
    done = run_file(
        island,
        """
        retries = 0
        [pilots]
        max = 1
        [[steps]]
        name = "first"
        range = "1-2"
        time = "50s"
        command = "until [ {item} = 1 -o -e go ]; do sleep 0.05; done; echo {item}"
        [[steps]]
        name = "second"
        after = "first"
        command = "touch go; cat"
        """,
    )
    assert results(island)["second/0000002.out"] == "2\n"
    assert [task["tries"][0]["local"] for task in provenance(island, done)] == [0, 0, 1, 1]


def test_a_step_can_be_a_job_of_several_nodes(island):
    run_file(
        island,
        """
        [[steps]]
        name = "mesh"
        command = "echo mesh"
        [[steps]]
        name = "solve"
        after = "mesh"
        nodes = 3
        command = "cat; ccs exec -- printenv CCS_NODE | sort -u | wc -l"
        """.replace("ccs exec", f"{Path(sys.executable).with_name('ccs')} exec"),
    )
    assert results(island)["solve/mesh.out"] == "mesh\n3\n"


def test_tasks_side_by_side_get_different_gpus(start_island):
    island = start_island(FOUR_NODES.replace("n[1-4]", "n1").replace("gpus = 0", "gpus = 2"))
    script = "touch {item}; until [ -e 1 -a -e 2 ]; do sleep 0.05; done; echo $CUDA_VISIBLE_DEVICES"
    options = ["--range", "1-2", "--gpus", 1, "--mem", "1G", "--wait"]
    island.ccs("map", *options, "--", "sh", "-c", script)
    assert sorted(results(island).values()) == ["0\n", "1\n"]


@pytest.mark.parametrize(
    "name", ["1000genome", "blast", "epigenomics", "montage", "rnaseq", "seismology"]
)
def test_real_workflows_replay_in_a_right_order(island, name):
    (path,) = real_data("workflows").glob(f"{name}*.json")
    workflow = json.loads(path.read_text())["workflow"]
    listed = workflow.get("jobs") or workflow.get("specification", workflow)["tasks"]
    key = "id" if "specification" in workflow else "name"
    check_replay(island, path, {task[key]: task["parents"] for task in listed})


def test_a_workflow_replays_in_a_right_order(island):
    parents = {f"t{n}": [f"t{p}" for p in range(n + 1, 31) if p % n == 0] for n in range(1, 31)}
    listed = [{"name": id, "parents": parents[id], "runtimeInSeconds": 100} for id in parents]
    (island.workdir / "w.json").write_text(json.dumps({"workflow": {"tasks": listed}}))
    check_replay(island, "w.json", parents)


def check_replay(island, path, parents):
    script = "echo begins {item} >>order; sleep {seconds}; echo ends {item} >>order"
    campaign_json(island, "replay", path, "--scale", 0.0001, "--wait", "--", "sh", "-c", script)
    lines = (island.workdir / "order").read_text().splitlines()
    place = {line: number for number, line in enumerate(lines)}
    assert len(lines) == len(place) == 2 * len(parents)
    for id in parents:
        assert all(place[f"ends {parent}"] < place[f"begins {id}"] for parent in parents[id])
