import csv
import json
import os

import pytest

from tests.campaigns.jobs import AWAIT, campaign_json, provenance, results
from tests.harness import wait_for


@pytest.mark.slow
def test_with_resume_a_farm_skips_what_is_done_and_unchanged(island):
    ids, script = island.workdir / "ids.txt", island.workdir / "sum.sh"
    ids.write_bytes(b"\xef\xbb\xbf1\r\n2\r\n3\r\n4\r\n5")
    script.write_text('paste -sd+ "$1"')
    line = ["--input", ids, "--lines", 2, "--out", "out", "--wait", "--", "sh", script, "{input}"]

    def skipped():
        return island.json("map", "--resume", *line)["tasks"]["skipped"]

    assert skipped() == 0
    assert results(island, "out") == {
        "0000001.out": "1+2\n",
        "0000002.out": "3+4\n",
        "0000003.out": "5\n",
    }
    ids.write_text("1\n2\n3\n4\n6\n")
    (island.workdir / "out/0000001.out").write_text("9+9\n")
    assert skipped() == 1
    assert list(results(island, "out").values()) == ["1+2\n", "3+4\n", "6\n"]
    script.write_text('paste -sd- "$1"')
    assert skipped() == 0
    assert results(island, "out")["0000002.out"] == "3-4\n"


def test_names_of_files_are_data(island):
    names = ["a b", "$(touch pwned)", "-rf", "x'; touch pwned; '", "=1+1", "\x1b[2J\n", "caf\udce9"]
    (island.workdir / "in").mkdir()
    for number, name in enumerate(names):
        (island.workdir / "in" / name).write_text(f"{number}")
    done = island.json("map", "--glob", "in/*", "--wait", "--", "sh", "-c", "cat {input}")

    assert results(island) == {f"{name}.out": f"{number}" for number, name in enumerate(names)}
    assert sorted(os.listdir(island.workdir)) == ["in", "results"]
    assert "\x1b" not in island.ccs("campaign", "tasks", done["id"]).stdout
    table = island.ccs("campaign", "export", done["id"], "--csv").stdout
    rows = list(csv.DictReader(table.splitlines(keepends=True)))
    assert "'=1+1" in [row["name"] for row in rows]

    tasks = provenance(island, done)
    assert tasks == campaign_json(island, "tasks", done["id"])
    for task, row in zip(tasks, rows, strict=True):
        [once] = task["tries"]
        assert done["created"] <= once["start"] <= once["end"] <= done["ended"]  # All RFC 3339.
        assert (row["start"], row["end"]) == (once["start"], once["end"])
        assert float(row["seconds"]) == once["seconds"] > 0


@pytest.mark.slow
def test_failures_are_grouped_and_only_they_are_retried(island):
    script = """read n; echo $n >>tries; [ -e mended ] || case $n in
        2|3) echo "no $n" >&2; exit 3;; 4) kill -SEGV $$;; esac; echo $n"""
    line = ["--input", "-", "--retries", 1, "--wait", "--", "sh", "-c", script]
    ended = island.ccs("map", *line, input="1\n2\n3\n4\n", check=False)
    assert ended.returncode == 1
    assert "exit 3: 4 tries, and 2 tasks for good" in ended.stdout
    campaign = campaign_json(island, "ls", "--all")[-1]
    groups = {each["kind"]: each for each in campaign["failures"]}
    assert groups.keys() == {"exit 3", "segmentation fault"}
    assert groups["exit 3"]["example"]["message"] == f"no {groups['exit 3']['example_number']}"
    assert list(results(island)) == ["0000001.out"]

    (island.workdir / "mended").touch()
    island.ccs("campaign", "retry", campaign["id"])
    assert campaign_json(island, "wait", campaign["id"])["tasks"]["done"] == 4
    assert (island.workdir / "tries").read_text().split().count("1") == 1
    assert [len(task["tries"]) for task in provenance(island, campaign)] == [1, 3, 3, 3]


@pytest.mark.slow
def test_pilots_are_diffuse_and_go_when_the_campaign_is_cancelled(island):
    client = island.client()
    campaign = island.json("map", "--range", "1-50", "--", "sh", "-c", AWAIT)["id"]
    label = {"campaign": str(campaign)}
    wait_for(lambda: client.campaigns.get(campaign).tasks.running == 8, 90)
    wait_for(
        lambda: sorted(it.state for it in client.list(label=label)) == ["planned", *["running"] * 4]
    )
    assert all(pilot.range for pilot in client.list(label=label))
    assert "4 running with 8 CPUs, 1 waiting" in island.ccs("campaign", "show", campaign).stdout

    island.ccs("campaign", "cancel", campaign)
    wait_for(lambda: not client.list(label=label))
    assert island.ccs("campaign", "wait", campaign, check=False).returncode == 1
    assert not (island.workdir / "results").exists()


@pytest.mark.slow
def test_what_can_never_run_is_refused_and_leaves_no_campaign(island):
    before = campaign_json(island, "ls", "--all")
    for options, status, message in (
        (["--range", "1-2", "--cpus", "64"], 3, "CPUs"),
        (["--range", "1-2", "--mail", "ada@example.org"], 3, "no mail server"),
        (["--glob", ""], 2, "--glob: It must not be empty"),
        (["--range", "1-2", "--out", ""], 2, "--out: It must not be empty"),
        (["--input", "nowhere"], 2, "nowhere cannot be used"),
        (["--input", "/etc/hostname", "--lines", "0"], 2, "--lines: It must be greater"),
        (["--range", "1-2", "--launcher", "pbs"], 2, "There is ccs, gridengine and slurm"),
    ):
        refused = island.ccs("map", "--json", *options, "--", "true", check=False)
        assert refused.returncode == status
        assert message in json.loads(refused.stdout)["error"]
    assert len(campaign_json(island, "ls", "--all")) == len(before)
