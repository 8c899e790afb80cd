"""Whatever a file holds, its reader gives a value or a refusal."""

import json
import shutil
from pathlib import Path

import pytest
from hypothesis import given

from ccs import InvalidInput
from ccs.client.accounts import order_for
from ccs.client.campaigns import definition, wfformat
from ccs.compat.slurm.conf_import import import_config
from ccs.compat.slurm.dump_import import import_dump
from ccs.config.client import as_toml, read_entries
from ccs.config.file import read_island
from ccs.config.snapshot import from_json, to_json
from ccs.launchers.metadata import read_metadata
from ccs.model.machine import Island
from ccs.simulator.logs import swf
from ccs.simulator.logs.csv_nodes import read_nodes
from ccs.simulator.logs.reading import read_log
from tests.fuzz.mutations import fuzzing, mutants, outcome

ROOT = Path(__file__).parents[2]
SITE = ROOT / "tests/compat/site"

ISLAND = """\
name = "lab"
planning = {policy = "fairshare", guaranteed_per_user = 4, until = 2027-03-01T14:00:00Z}
licences = {matlab = 2}
head = {addresses = ["head"], port = 7410, database = "postgresql://ccs@db/ccs"}
scripts = {prolog = "deploy/wipe.sh", prolog_time = "1m"}
mail = {sender = "ccs@example.org", always = ["failure"]}
partitions = [{name = "a", max_time = "2d"}, {name = "b", nodes = "n1", priority = 3}]
nodes = [{names = ["n[1-4]"], cpus = 2, memory = "2G", gpus = [{model = "t4", count = 2}]}]
limits = [{user = "*", max_cpus = 8}]
"""
CLIENT = 'default = "a"\n[islands.a]\naddresses = ["h:1"]\nca = "ca.pem"\n[islands]\n"b c" = "~x"\n'
CAMPAIGN = """\
name = "x"
out = ["results"]
pilots = {max = 2, time = "1h", partition = "a", exclude = "n[1-2]"}
launchers = {slurm = {cpus = 2}}
[[steps]]
name = "a"
range = "1-9:2"
mem = "1G"
command = "echo {item} > {outdir}/x"
[[steps]]
name = "b"
after = "a"
by = "file"
command = ["cat", "{inputs}"]
"""
WORKFLOW = {
    "specification": {
        "tasks": [{"id": "a1", "name": "a_1", "children": ["b"]}, {"id": "b", "name": "b"}]
    },
    "execution": {"tasks": [{"id": "a1", "runtimeInSeconds": 1.5}]},
}
RECORD = {"id": 1, "state": "completed", "user": "u", "cpus": 2, "time_limit": 60} | {
    key: f"2027-03-01T13:0{minute}:00Z" for minute, key in enumerate(("submitted", "start", "end"))
}
SWF = "; MaxProcs: 8\n1 0 5 60 2 -1 -1 2 90 1024 1 7 -1 -1 3 -1 -1 -1\n"
SACCT = (
    "JobID|JobName|Submit|Start|Elapsed|Timelimit|State|NNodes|ReqMem|AllocTRES|Comment\n"
    "7_[1-2]|a|b|2027-03-01T13:00:00|2027-03-01T13:01:00|00:10:00|1-00:00:00|COMPLETED|2|4Gc|"
    "cpu=4,gres/gpu=1|x\ny\n"
)
PBS = (
    "03/01/2027 13:00:00;E;7.head;user=u ctime=100 start=160 end=400 exec_host=a/0-3+b/0*2 "
    "Resource_List.nodes=2:ppn=4:gpus=1 Resource_List.pmem=2gb Resource_List.walltime=01:00:00\n"
)


def island(path):
    read = read_island(path)
    assert from_json(Island, to_json(read)) == read
    return read


def client(path):
    read = read_entries(path)
    path.write_text(as_toml(*read))
    assert read_entries(path) == (read[0], read[1] or None)
    return read


def slurm_conf(path):
    path.with_name("island.toml").write_text(import_config(path.with_name("slurm.conf")).config)
    try:
        return read_island(path.with_name("island.toml"))
    except InvalidInput as error:
        raise AssertionError("The import has written a bad config.") from error


def sacctmgr_dump(path):
    imported = import_dump(path)
    path.with_name("island.toml").write_text(imported.config)
    try:
        read_island(path.with_name("island.toml"))
    except InvalidInput as error:
        raise AssertionError("The import has written a bad config.") from error
    return [order_for(name, changes) for name, changes in imported.accounts.items()]


def log(path):
    workload = read_log([str(path)])
    path.write_text("\n".join(swf.write(workload)))
    again = read_log([str(path)]).jobs
    assert [(job.run, job.cpus) for job in again] == [(job.run, job.cpus) for job in workload.jobs]
    return workload


def campaign(path):
    spec = definition.read_file(path)
    return spec.definition.SerializeToString(), next(spec.tasks)


def tasks(key, **more):
    def read(path):
        step = {"name": "a", "command": "true", key: str(path), **more}
        return list(definition.draw_up({"steps": [step]}, path.parent).tasks)

    return read


READERS = {
    "island.toml": (island, ISLAND),
    "client.toml": (client, CLIENT),
    **{path.name: (slurm_conf, path.read_text()) for path in sorted(SITE.iterdir())},
    "tux.cfg": (sacctmgr_dump, (ROOT / "tests/compat/tux.cfg").read_text()),
    "log.swf": (log, SWF),
    "log.sacct": (log, SACCT),
    "log.csv": (
        log,
        'JobID,Submit,ElapsedRaw,AllocTRES\n7,2027-03-01 13:00:00,60,"cpu=4,mem=1G"\n',
    ),
    "trace.csv": (
        log,
        "job;user;submit_time;start;end;limit_min;cpu_milli;num_gpu;gpu_milli;mem\n"
        '7;"a;b";2027-03-01 13:00:00;1803906060.5;1803906600;1:00:00;2500;1;460;1,5 GiB\n',
    ),
    "nodes.csv": (lambda path: read_nodes(str(path), {}), "cpus,mem_gb,gpu,count\n8,64,2,3\n"),
    "log.pbs": (log, PBS),
    "history.json": (log, json.dumps([RECORD])),
    "campaign.toml": (campaign, CAMPAIGN),
    "rows.csv": (tasks("csv"), 'a;b\n1;"x;y"\n2;z\n'),
    "reads.fasta": (tasks("input", records=1), ">a\nACGT\n>b\nTT\n"),
    "workflow.json": (
        lambda path: wfformat.read_workflow(path, 1),
        json.dumps({"name": "w", "workflow": WORKFLOW}),
    ),
    "metadata.ini": (read_metadata, 'title = "A b" # why\n[options]\nkey[] = 1\nkey[] = 2\n'),
}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.setenv("CCS_HOME", str(tmp_path / "home"))
    shutil.copytree(SITE, tmp_path, dirs_exist_ok=True)
    shutil.copytree(ROOT / "config/deploy", tmp_path / "deploy")

    def read(name, text):
        (tmp_path / name).write_bytes(text.encode(errors="surrogateescape"))
        return READERS[name][0](tmp_path / name)

    return read


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * name.endswith("s.conf")) for name in READERS],
)
def test_a_reader_gives_a_value_or_a_refusal(name, read):
    sample = READERS[name][1]
    assert read(name, sample)

    @fuzzing
    @given(mutants([sample]))
    def check(texts):
        for text in texts:
            outcome(lambda text: read(name, text), text)

    check()


@pytest.mark.parametrize("name", ["island.toml", "client.toml", "campaign.toml", "history.json"])
@pytest.mark.parametrize("value", ["[" * 5000, "9" * 5000], ids=["deep", "long"])
def test_a_value_that_python_cannot_read_is_refused(read, name, value):
    with pytest.raises(InvalidInput, match=name):
        read(name, f'[{{"id": {value}' if name == "history.json" else f"name = {value}")


@pytest.mark.parametrize("reader", [read_island, read_metadata, import_config])
def test_an_endless_file_is_refused(reader):
    with pytest.raises(InvalidInput, match=r"/dev/zero: It is over \d+ MiB"):
        reader(Path("/dev/zero"))


def test_a_pbs_record_with_an_empty_time_of_submit_is_refused(read):
    with pytest.raises(InvalidInput, match="line 1: an E record needs ctime"):
        read("log.pbs", PBS.replace("ctime=100", "ctime="))


def test_a_row_of_pipes_among_columns_of_free_text_is_judged_in_one_pass(read):
    header = "JobID|JobName|Comment|WorkDir|SubmitLine|Extra|Submit|Elapsed|NCPUS\n"
    row = f"7|{'x|' * 2000}2027-03-01T13:00:00|00:10:00|"
    assert read("log.sacct", f"{header}{row}4").jobs[0].cpus == 4
    with pytest.raises(InvalidInput, match="line 2: it has 2004 fields"):
        read("log.sacct", f"{header}{row}many")
