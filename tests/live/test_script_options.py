"""A script means the same to `ccs submit`, `sbatch`, the web's form and the SDK."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from ccs import InvalidInput
from ccs.display.wording import as_document
from tests.compat.conftest import Shell
from tests.harness import CCS
from tests.web.site import Site

ISLAND = """\
name = "lab"

[[nodes]]
names = "n[1-4]"
cpus = 16
memory = "64G"
gpus = [{model = "a100", count = 4}]
agent = "local"
"""
HOUR = timedelta(hours=1)
# What differs by the way in: sbatch notes the script's path, and the form's script has no name.
OF_THE_ENTRANCE = {"id", "submitted", "labels", "name"}
IN_SLURMS_WORDS = {"cpus": "cpus-per-task", "tasks": "ntasks", "name": "job-name"}

# The script's lines, the options beside it, and what the job must have.
CASES = [
    ("#SBATCH --gpus=1 --cpus-per-gpu=4", {"gpus": "2"}, {"gpus": 2, "cpus": 8}),
    ("#SBATCH -G1 --mem-per-gpu=2G", {"gpus": "3"}, {"gpus": 3, "memory_mib": 6144}),
    ("#SBATCH -n2 --gpus-per-task=1", {"tasks": "4"}, {"tasks": 4, "gpus": 4}),
    ("#SBATCH -G1 --cpus-per-gpu=4", {"cpus": "3"}, {"gpus": 1, "cpus": 3}),
    ("#SBATCH--gres=gpu:1\n#SBATCH-t90", {}, {"gpus": 1, "time_limit": 1.5 * HOUR}),
    ("#SBATCH --gres=gpu:a100:1 --cpus-per-gpu=2", {"gpus": "2"}, {"gpus": 2, "cpus": 4}),
    ("#SBATCH -t 5", {"gpus": "1"}, {"gpus": 1, "cpus": 3}),
    ("#SBATCH --ntasks-per-node=4", {"nodes": "2"}, {"node_count": 2, "cpus": 8}),
    ("#SBATCH --mem=1G", {}, {"memory_mib": 1024, "requeue": 5}),
    ("#SBATCH --no-requeue --requeue", {}, {"requeue": 5}),
    ("#SBATCH --mem-per-cpu=1G -c2", {"mem": "3G"}, {"memory_mib": 3072}),
    ("#SBATCH -t 60 --time-min=20", {"time": "2:00:00"}, {"time_range": (HOUR / 3, 2 * HOUR)}),
    ("#SBATCH -p a,b", {"partition": "main"}, {"partition": "main"}),
    ("#CCS --gpus 2 --time 2h", {}, {"gpus": 2, "cpus": 6, "time_limit": 2 * HOUR, "requeue": 0}),
    ("#CCS --nodes 2 --requeue 1", {}, {"node_count": 2, "cpus": 32, "requeue": 1}),
    ("#CCS -N 2-4 --work 8h", {"time": "1:00:00"}, {"work": None, "time_limit": HOUR}),
    ("#CCS --gpus 1 --cpus 2", {"gpus": "2"}, {"gpus": 2, "cpus": 2}),
    ("#CCS --gpus 3\n#SBATCH -G1 --cpus-per-gpu=2", {}, {"gpus": 3, "cpus": 6}),
    ("#CCS --gpus 3\n#SBATCH -G1 --cpus-per-gpu=2", {"gpus": "2"}, {"gpus": 2, "cpus": 4}),
    ("#SBATCH -t 5\n#CCS --time 2h", {}, {"time_limit": 2 * HOUR}),
]
CONFLICTS = [
    ("#SBATCH --mem=1G\n#SBATCH --mem-per-cpu=1G", "--mem and --mem-per-cpu"),
    ("#SBATCH -G1 -c2\n#SBATCH --cpus-per-gpu=4", "--cpus-per-gpu and --cpus-per-task"),
    ("#CCS --mem 1G\n#CCS --mem-per-cpu 1G", "--mem-per-cpu"),
    ("#CCS --gpus 1-2\n#SBATCH --cpus-per-gpu=4", "a range of --gpus"),
    ("#SBATCH: -N2", "line 3"),
    ("#CCS --tiem 1h", "line 3"),
]


@pytest.fixture(scope="module")
def shell(start_module_island):
    return Shell(start_module_island(ISLAND))


@pytest.fixture(scope="module")
def site(shell):
    site = Site(shell.island)
    yield site
    site.stop()


@pytest.fixture
def client(shell, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", shell.env["XDG_CACHE_HOME"])
    monkeypatch.chdir(shell.workdir)
    return shell.island.client()


def write(shell, lines, body="true"):
    (shell.workdir / "job.sh").write_text(text := f"#!/bin/sh\n{lines}\n{body}\n")
    return text


def by_commands(shell, beside, check=True):
    """What `ccs submit` and `sbatch` say."""
    ours = [f"--{name}={value}" for name, value in beside.items()]
    slurms = [f"--{IN_SLURMS_WORDS.get(name, name)}={value}" for name, value in beside.items()]
    with ThreadPoolExecutor() as threads:
        first = threads.submit(shell.island.ccs, "submit", "--json", *ours, "job.sh", check=check)
        second = shell.run("sbatch", "--parsable", *slurms, "job.sh", check=check)
        return first.result(), second


def by_all(shell, site, client, text, beside):
    submitted, sbatched = by_commands(shell, beside)
    ids = [
        json.loads(submitted.stdout)["id"],
        int(sbatched.stdout),
        site.post("/requests", command=text.replace("\n", "\r\n"), **beside).json()["go"][10:],
        client.submit(script="job.sh", **beside).id,
    ]
    return [client.get(id) for id in ids]


@pytest.mark.parametrize(("lines", "beside", "expected"), CASES)
@pytest.mark.slow
def test_all_entrances_give_the_same_terms(shell, site, client, lines, beside, expected):
    jobs = by_all(shell, site, client, write(shell, f"#CCS --hold\n{lines}"), beside)
    assert {name: getattr(jobs[0], name) for name in expected} == expected
    terms = [as_document(job) | dict.fromkeys(OF_THE_ENTRANCE) for job in jobs]
    assert terms[1:] == [terms[0]] * 3


@pytest.mark.parametrize("lines", ["", "#CCS --time 1h"])
def test_sbatch_requeues_a_script_without_its_lines_only_if_it_is_asked_to(shell, client, lines):
    write(shell, lines)
    assert client.get(shell.submit("--hold", "job.sh")).requeue == 0
    assert client.get(shell.submit("--hold", "--requeue", "job.sh")).requeue == 5


@pytest.mark.parametrize(("lines", "cause"), CONFLICTS)
def test_all_entrances_refuse_the_same(shell, site, client, lines, cause):
    text = write(shell, f"#CCS --hold\n{lines}")
    for result in by_commands(shell, {}, check=False):
        assert result.returncode
        assert cause in result.stderr
    reply = site.post("/requests", command=text)
    assert (reply.status, cause in reply.text) == (400, True)
    with pytest.raises(InvalidInput, match=cause):
        client.submit(script="job.sh")


def test_a_job_sees_the_options_that_won(shell, site, client):
    body = "echo $SLURM_CPUS_PER_TASK $SLURM_JOB_NAME $SLURM_ARRAY_TASK_COUNT $A"
    lines = "#SBATCH -c2 -J old -a 1-9 -o logs/%x-%j\n#CCS --env A=set"
    beside = {"cpus": "3", "name": "new", "array": "1"}
    for array in by_all(shell, site, client, write(shell, lines, body), beside):
        job = client.wait(f"{array.id}_1")
        assert (shell.workdir / f"logs/new-{job.id}").read_text() == "3 new 1 set\n"


def test_a_line_that_is_ignored_is_pointed_out_everywhere(shell, site, client):
    text, notice = write(shell, "#CCS --hold\nset -e\n#CCS --gpus 1"), "line 4 is ignored"
    assert all(notice in result.stderr for result in by_commands(shell, {}))
    assert notice in site.post("/requests/offers", command=text).text
    assert notice in site.post("/requests", command=text).json()["say"]
    assert notice in client.submit(script="job.sh").warnings[0]


def test_offers_are_for_what_the_script_asks(shell, site):
    text = write(shell, "#SBATCH -G2 --cpus-per-gpu=3 -t 20")
    (offer,) = shell.island.json("offers", "job.sh")
    assert (offer["gpus"], offer["cpus"]) == (2, 6)
    assert "ccs submit" in shell.island.ccs("offers", "job.sh").stdout
    assert "6 CPUs, 2 GPUs, for 20m" in site.post("/requests/offers", command=text).text


def test_lines_without_a_first_one_are_bashs_everywhere(shell, site, client):
    (shell.workdir / "bare").write_text(line := "if [[ ab == a* ]]; then echo right; fi")
    ids = [
        shell.island.json("submit", "bare")["id"],
        shell.submit("--wrap", line),
        site.post("/requests", command=line).json()["go"][10:],
    ]
    assert [b"".join(client.output(client.wait(id))) for id in ids] == [b"right\n"] * 3


def test_a_name_is_read_as_utf8_in_any_locale(shell, client):
    write(shell, "#SBATCH -H -J café")
    plain = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    job = json.loads(shell.out(CCS, "submit", "--json", "job.sh", env=plain))
    assert job["name"] == "café"


def test_a_python_file_without_a_first_line_is_not_given_to_a_shell(shell, client):
    (shell.workdir / "train.py").write_text("import os\n")
    with pytest.raises(InvalidInput, match=r"-- python train\.py"):
        client.submit(script="train.py")
