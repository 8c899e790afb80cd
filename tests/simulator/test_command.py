import hashlib
import json
import subprocess
from xml.etree import ElementTree

import pytest

from ccs.model.machine import Planning
from tests.harness import CCS, FOUR_NODES
from tests.simulator.stories import swf_line

JOBS = swf_line(11, 100, 40, 4, 100) + swf_line(12, 110, 50, 4, 50) + swf_line(13, 120, 10, 4, 10)
LOG = "; MaxProcs: 4\n" + JOBS + swf_line(14, 130, -1, 1, 10)


@pytest.fixture
def ccs(tmp_path):
    (tmp_path / "log.swf").write_text(LOG)

    def run(line, status=0, input=None):
        done = subprocess.run(
            [CCS, *line.split()], cwd=tmp_path, input=input, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run


def test_json_and_csv_hold_the_figures_and_where_they_came_from(ccs, tmp_path):
    done = ccs("simulate log.swf --json --check --jobs-out jobs.csv")
    result = json.loads(done.stdout)
    expected = {"jobs": 3, "skipped": 1, "mean_wait": 100 / 3, "max_wait": 70, "utilisation": 1}
    assert result.items() >= (expected | {"broken_promises": 0}).items()
    assert result["mean_bounded_slowdown"] == pytest.approx((1 + 1.6 + 8) / 3)
    assert result["log"]["sha256"] == hashlib.sha256(LOG.encode()).hexdigest()
    assert (
        result["parameters"].items()
        >= {"policy": Planning().policy, "guaranteed_per_user": 16}.items()
    )
    assert result["version"] in ccs("--version").stdout
    assert "1 job skipped: no run time (job 14)" in done.stderr
    assert (tmp_path / "jobs.csv").read_text() == (
        "job,submit,start,end,procs\n11,100,100,140,4\n12,110,140,190,4\n13,120,190,200,4\n"
    )


def test_several_schedulers_and_policies_share_one_table(ccs, pytestconfig):
    mine = f"{pytestconfig.rootpath}/docs/examples/smallest_first.py:SmallestFirst"
    done = ccs(
        f"simulate - --scheduler plan,easy --policy fcfs,{mine} --guaranteed-per-user 0 "
        "--policy-option patience_hours=1 --workers 2 --by user",
        input=LOG,
    )
    rows = [line.split() for line in done.stdout.splitlines()]
    assert ["plan,", "fcfs", "plan,", "SmallestFirst", "easy"] in rows
    assert ["mean", "wait", "33s", "20s", "33s"] in rows


def test_a_setting_multiplies_only_the_replays_that_it_bears_on(ccs):
    done = ccs("simulate log.swf --deadline 0,1 --slack 1,9 --repair 1h --workers 1 --by kind")
    rows = [" ".join(line.split()) for line in done.stdout.splitlines()]
    assert "plan, 100% deadline, slack 1 1 2 1" in rows  # Agreements: admitted, refused, met.
    assert "deadline 3 - 33s / 3.53 33s / 3.53" in rows
    assert "--repair changes nothing here: it is for --fail-every." in done.stderr


def test_repeats_draw_other_jobs_for_each_seed(ccs):
    line = "simulate synthetic --limit 100 --scheduler easy --json --workers 1"
    first, second = json.loads(ccs(f"{line} --repeats 2 --seed 4").stdout)
    alone = json.loads(ccs(f"{line} --seed 5").stdout)
    assert first["utilisation"] != second["utilisation"] == alone["utilisation"]


def test_a_config_brings_its_machine_and_its_planning(ccs, tmp_path):
    (tmp_path / "lab.toml").write_text(FOUR_NODES.replace("fcfs", "sjf"))
    result = json.loads(ccs("simulate log.swf --config lab.toml --json").stdout)
    assert result["parameters"].items() >= {"processors": 8, "policy": "sjf"}.items()
    assert result["max_wait"] == 20


def test_a_csv_replays_on_whole_nodes_or_on_a_list_of_shared_ones(ccs, tmp_path):
    rows = "".join(f"{name},0,100,16,1,1\n" for name in "abcd")
    (tmp_path / "t.csv").write_text(f"job,came,run_time,cpus,nodes,gpus\n{rows}")
    (tmp_path / "n.csv").write_text("slots,mem_gb,gpus,count\n64,256,1,4\n")
    line = "simulate t.csv --column submit=came --json --nodes"
    done = ccs(f"{line} 1")
    assert json.loads(done.stdout)["max_wait"] == 300
    assert json.loads(done.stdout)["log"]["columns"]["submit"] == "came"
    assert "submit=came, run=run_time" in done.stderr
    shared = json.loads(ccs(f"{line} n.csv --node-column cpus=slots --sample-nodes 2").stdout)
    assert (shared["max_wait"], shared["gpu_utilisation"]) == (100, 1)


def test_a_dump_brings_the_limits_of_a_tree_of_accounts(ccs, tmp_path):
    (tmp_path / "t.csv").write_text("submit,run,cpus,project\n0,100,1,optics\n0,100,1,lasers\n")
    (tmp_path / "n.csv").write_text("cpus,mem_gb\n4,4\n")
    (tmp_path / "dump").write_text(
        "Cluster - 'c'\nParent - 'root'\nAccount - 'physics':GrpTRES=cpu=1\n"
        "Parent - 'physics'\nAccount - 'optics'\nAccount - 'lasers':Fairshare=parent\n"
    )
    line = "simulate t.csv --nodes n.csv --policy fairshare --json"
    assert json.loads(ccs(line).stdout)["max_wait"] == 0
    assert json.loads(ccs(f"{line} --accounts dump").stdout)["max_wait"] == 100


def test_a_config_whose_nodes_have_yet_to_join_is_no_machine(ccs, pytestconfig):
    config = pytestconfig.rootpath / "config" / "cluster.toml"
    assert "cpus and memory" in ccs(f"simulate log.swf --config {config}", status=2).stderr


def test_the_report_stands_alone_and_its_charts_are_svg(ccs, tmp_path):
    (tmp_path / "log.swf").write_text(LOG.replace("-1 1 1 ", "-1 1 <b>&\x01 "))
    ccs("simulate log.swf --scheduler plan,queue --workers 1 --report r.html --charts charts")
    page = (tmp_path / "r.html").read_text()
    assert "of &lt;b&gt;&amp;" in page
    assert "src=" not in page
    charts = {path.stem: ElementTree.parse(path) for path in (tmp_path / "charts").iterdir()}
    assert charts.keys() >= {"waits", "utilisation", "backlog", "gantt-1", "gantt-2"}
    assert page.count("<svg") == len(charts)
    assert len(charts["gantt-1"].findall(".//{*}rect/{*}title")) == 3


def test_an_exported_workload_replays_alike(ccs):
    exported = ccs("export synthetic --limit 200").stdout
    direct = json.loads(ccs("simulate synthetic --limit 200 --json").stdout)
    again = json.loads(ccs("simulate - --json", input=exported).stdout)
    assert again["mean_wait"] == direct["mean_wait"] > 0


@pytest.mark.parametrize(
    ("line", "way_out"),
    [
        ("bare.swf", "--processors 12"),
        ("log.swf --processors 2", "--processors 4 or more"),
        ("missing.swf", "No such file"),
        ("log.swf --scheduler fifo", "easy-sjbf"),
        ("log.swf --policy fifo", "./mine.py:Mine"),
        ("log.swf --slurm-option bf_depth=9", "bf_max_job_test"),
        ("log.swf --slurm-option bf_window=1d", "whole number of minutes"),
        ("log.swf --accounts log.swf", "--config or --nodes FILE.csv"),
        ("log.swf --nodes 4", "--processors instead"),
        ("log.swf --nodes 4 --processors 4", "only one of"),
        ("log.swf --sample-nodes 4", "--nodes FILE.csv"),
        ("log.swf --column submit", "FIELD=NAME"),
        ("log.swf --fixed 20", "25%"),
        ("log.swf --diffuse 60% --background 0,50%", "must not add up to over 100%"),
        ("log.swf --restartable 1 --min-slice 1m", "--min-slice exceed --checkpoint"),
        ("log.swf --licensed 1", "[licences]"),
        ("log.swf --repeats 3", "--fail-every"),
        ("log.swf --warm-up 1d", "shorter --warm-up"),
        ("log.swf --jobs-out log.swf", "overwrite the log"),
        ("log.swf --policy lossy.py:Lossy,sjf --workers 2", "each request exactly once"),
    ],
)
def test_bad_input_is_told_the_way_out(ccs, tmp_path, line, way_out):
    (tmp_path / "bare.swf").write_text(JOBS.replace(" 40 ", " 90 "))
    (tmp_path / "lossy.py").write_text("class Lossy:\n def order(self, waiting, now): return []")
    assert way_out in ccs(f"simulate {line}", status=2).stderr


def test_a_replay_without_forecasts_has_the_same_waits(ccs):
    line = "simulate synthetic --limit 150 --load 2 --json"
    told, untold = (json.loads(ccs(line + more).stdout) for more in ("", " --no-forecasts"))
    assert untold["mean_wait"] == told["mean_wait"] > 0
    assert told["expected_start_error"] > 0
    assert untold["expected_start_error"] is untold["expected_range_coverage"] is None
