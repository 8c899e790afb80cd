import bz2
import gzip
import lzma

import pytest

from ccs.model.errors import InvalidInput
from ccs.simulator.logs.csv_nodes import read_nodes
from ccs.simulator.logs.reading import read_log
from ccs.simulator.machine import on_whole_nodes, sample_of
from ccs.simulator.workload import Job
from tests.simulator.stories import job, replayed, starts, swf_line, workload

NOON = 1_803_902_400
TRACE = (
    "job_id,user,submit_time,start_time,run_time,wall_time,num_cpus,num_nodes,mem_gb\n"
    f"7,ada,{NOON},{NOON + 30},600.0,3600,8,2,1.5\n"
    f"8,bo,{NOON + 5},{NOON + 5},59.6,60,1,1,0\n"
)
JOBS = [
    Job("7", "ada", "", NOON, 600, 3600, 8, 2, 1536, logged_wait=30),
    Job("8", "bo", "", NOON + 5, 60, 60, 1, 1, logged_wait=0),
]
HEADER, FIRST, SECOND = TRACE.splitlines(keepends=True)


@pytest.fixture
def read(tmp_path):
    def read(*contents, skip_broken=False, **columns):
        paths = [tmp_path / f"trace{number}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(list(map(str, paths)), None, skip_broken, columns)

    return read


@pytest.fixture
def nodes(tmp_path):
    def nodes(text, **columns):
        (tmp_path / "nodes.csv").write_text(text)
        return read_nodes(str(tmp_path / "nodes.csv"), columns)

    return nodes


SAVED = {
    "plain": TRACE,
    "gzip": gzip.compress(TRACE.encode()),
    "bzip2": bz2.compress(TRACE.encode()),
    "xz": lzma.compress(TRACE.encode()),
    "windows": TRACE.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16 tabs": TRACE.replace(",", "\t").encode("utf-16"),
    "decimal commas": "sep=;\n" + TRACE.replace(",", ";").replace(".", ","),
    "quoted": '"' + TRACE.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "blank rows": f"Jobs, March\n\n{HEADER},,,\n{FIRST} \n{SECOND}\n\n",
    "totals": f"{TRACE}Total,,1,1,659.6,3660,9,3,1.5\n",
    "titles": HEADER.replace("_", " ").title().replace("Gb", "(GB)") + FIRST + SECOND,
    "comment": f"# {TRACE}",
    "index": f";{HEADER}0;{FIRST}1;{SECOND}".replace(",", ";"),
    "two lines in a cell": f'note,{HEADER}"a,\n""b""",{FIRST},{SECOND}',
}


@pytest.mark.parametrize("name", SAVED)
def test_a_csv_reads_alike_however_it_was_saved(read, name):
    log = read(SAVED[name])
    assert (log.format, list(log.jobs)) == ("csv", JOBS)


def test_each_file_may_have_a_header_of_its_own_or_none(read):
    turned = [",".join(reversed(line.strip().split(","))) + "\n" for line in (HEADER, SECOND)]
    assert list(read(HEADER, FIRST, "".join(turned)).jobs) == JOBS


@pytest.mark.parametrize(
    ("text", "columns"),
    [
        ("submit,start,end\n2027-03-01 12:00:00,2027-03-01T13:00:30+01:00,1803902520.2", {}),
        (f"arrival,wait,finish\n{NOON},30,{NOON + 120}", {}),
        (f"submit_ms,wait_min,duration\n{NOON}000,0.5,0 days 00:01:30", {}),
        (
            f"a,b,c\n{NOON}000000,{NOON + 30}000000,1.5",
            {"submit": "a:us", "start": "B", "run": "c:min"},
        ),
        ("in,wait,run\n1.3.2027 12:00,30,1:30", {"submit": "in:%d.%m.%Y %H:%M", "run": "run:min"}),
    ],
)
def test_times_come_in_many_forms(read, text, columns):
    (only,) = read(text.replace("\n", ",cpus\n") + ",1", **columns).jobs
    assert (only.submit, only.logged_wait, only.run) == (NOON, 30, 90)


def test_a_named_column_goes_before_a_guess_and_an_empty_name_leaves_one_out(read):
    log = read(TRACE, run="wall_time", cpus="num_nodes", memory="")
    assert log.jobs[0] == Job("7", "ada", "", NOON, 3600, 3600, 2, logged_wait=30)
    assert log.columns.keys() == {"id", "user", "submit", "start", "run", "cpus"}


def test_all_that_a_trace_of_pods_lacks_or_splits_is_told(read):
    log = read(
        "name,cpu_milli,num_gpu,gpu_milli,creation_time,scheduled_time,deletion_time\n"
        "a,3152,1,460,10,12,112\nb,3000,2,1000,20,20,70\nc,1000,0,0,30,,90\nd,1000,0,0,30,40,\n"
    )
    assert [(it.id, it.run, it.cpus, it.gpus, it.gpu_thousandths) for it in log.jobs] == [
        ("a", 100, 4, 1, 460),
        ("b", 50, 3, 2, 0),
    ]
    assert list(map(str, log.remarks)) == [
        "1 job skipped: it never started (job c)",
        "1 job skipped: no run time (job d)",
        "2 jobs altered: no user, so all such jobs are of one user (first: job a)",
        "1 job altered: it had a share of a CPU, and now takes a whole one (job a)",
        "2 jobs altered: no estimate, so the run time stands in for it (first: job a)",
    ]


def test_sacct_and_comments_in_swf_are_not_taken_for_a_csv(read):
    assert read("; job, submit, wait, run, procs\n" + swf_line(1, 0, 5, 1, 9)).format == "swf"
    assert read(f"JobID,Submit,Elapsed,NCPUS\n1,{NOON},10:00,2\n").format == "sacct"
    assert read(f"JobID,Submit,Elapsed,NCPUS,GPUs\n1,{NOON},600,2,1\n").jobs[0].gpus == 1


@pytest.mark.parametrize(
    ("text", "columns", "cause"),
    [
        ("a,b,c\n1,2,3\n", {}, "'a', 'b' and 'c'.* --column submit=NAME --column run=NAME"),
        ("submit,end,cpus\n1,2,3\n", {}, "--column run=NAME$"),
        ("submit,run,cpus,Run\n1,2,3,4\n", {}, "two columns 'run'"),
        (TRACE, {"run": "ran"}, "no column 'ran'. Its columns are 'job_id'"),
        (TRACE, {"speed": "x"}, "no field 'speed'. There are id, user"),
        (TRACE, {"run": "run_time:GB"}, "no unit of run. The units are s, "),
        ("submit,run,cpus\n01/02/2027 10:00,5,1\n", {}, "line 2: .*'submit=submit:%d/%m/%Y"),
        (f"submit,run,cpus\n{NOON}000,5,1\n", {}, "'submit=submit:ms'"),
        ("submit,run,cpus\n0,1:30,1\n", {}, "hours .* or with minutes"),
        ("submit;run;cpus\n0;1,234;1\n", {}, "in run, '1,234' may have separators"),
        ("submit;run;cpus\n0;1.234;1\n", {}, "may separate thousands.*'run=run'"),
        ("submit,run,cpus\n46447.5,60,1\n", {}, "count of days.*'submit=submit:d'"),
        ("submit,run,cpus,mem\n0,5,1,64\n", {}, "no unit.*'memory=mem:MiB'"),
        ("submit,run,cpus,timelimit\n0,3000,1,60\n", {}, "'limit=timelimit:min'"),
        (b"PK\x03\x04abc", {}, "save it as CSV"),
        (lzma.compress(TRACE.encode())[:-30], {}, "cut short"),
    ],
)
def test_what_is_unclear_is_not_guessed(read, text, columns, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(text, **columns)


@pytest.mark.parametrize("row", ["9,cut,5\n", SECOND.replace("59.6", "inf"), '"9,open\n'])
def test_a_broken_row_is_named_and_can_be_skipped(read, row):
    with pytest.raises(InvalidInput, match=r"line 4: .*--skip-broken"):
        read(TRACE + row)
    log = read(TRACE + row, skip_broken=True)
    assert (list(log.jobs), log.remarks.skipped) == (JOBS, 1)


def test_on_whole_nodes_a_job_is_as_wide_as_its_nodes():
    log = workload(job(0, 10, 64, nodes=2), job(0, 10, 1, nodes=2), job(0, 10, 1))
    result = replayed(on_whole_nodes(log, 3))
    assert (starts(result), result.remarks.skipped) == ([0, 10], 1)


def test_a_sample_of_a_list_of_nodes_keeps_its_mix(nodes):
    island = nodes("cpu_milli,memory_mib,gpu,count\n96500,1024,8,20\n32000,512,,60\n")
    sizes = [(it.cpus, it.memory_mib, len(it.gpus)) for it in sample_of(island, 4).nodes]
    assert sizes == [(32, 512, 0)] * 3 + [(96, 1024, 8)]


def test_a_job_without_a_count_of_nodes_gets_as_many_as_its_gpus_need(nodes):
    island = nodes("cpus,mem_gb,gpus,count\n8,1,4,2\n")
    assert starts(
        replayed(workload(job(0, 10, 2, gpus=8), job(0, 10, 1, gpus=1)), island=island)
    ) == [0, 10]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "lists no node"),
        ("name,slots\na,4\n", "--node-column cpus=NAME --node-column memory=NAME"),
        ("cpus,mem_gb\n0,4\n", r"line 2: its cpus must be from 1 .* Mend the line\.$"),
        ("cpus,mem_gb,count\n1,1,1\n1,1,200000\n", "over 200,000 nodes"),
    ],
)
def test_a_bad_list_of_nodes_says_why(nodes, text, cause):
    with pytest.raises(InvalidInput, match=cause):
        nodes(text)
