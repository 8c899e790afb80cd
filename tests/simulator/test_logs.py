import gzip
import hashlib
import json

import pytest

from ccs.model.errors import InvalidInput
from ccs.simulator.logs import swf
from ccs.simulator.logs.reading import read_log
from ccs.simulator.workload import Job
from tests.simulator.stories import swf_line

SWF = "; MaxNodes: 2\n; MaxProcs: 8 (6, 2)\n" + swf_line(1, 0, 50, 2, 60) + swf_line(2, 5, 9, 8, 20)
SACCT = "JobID|User|JobName|Submit|Start|Elapsed|Timelimit|State|NCPUS|AllocTRES|SubmitLine\n"
NOON = 1_803_902_400


def sacct_row(id="7", name="x", limit="02:00:00", state="COMPLETED", tres="", line="sbatch"):
    times = "2027-03-01T12:00:00|2027-03-01T12:00:30|01:00:00"
    return f"{id}|ada|{name}|{times}|{limit}|{state}|4|{tres}|{line}\n"


def pbs_end(id="9.head", more=""):
    return f"03/01/2027 12:10:00;E;{id};user=ada queue=q ctime=1000 start=1060 end=1600 {more}\n"


@pytest.fixture
def read(tmp_path):
    def read(*contents, **options):
        paths = [tmp_path / f"log{number}" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_log(list(map(str, paths)), **options)

    return read


def said(log):
    return [str(remark) for remark in log.remarks]


@pytest.mark.parametrize(
    "stored",
    [
        SWF.encode(),
        gzip.compress(SWF.encode()),
        gzip.compress(gzip.compress(SWF.encode())),
        SWF.replace("\n", "\r\n").encode("utf-8-sig"),
        SWF.replace(" ", "\t").encode("utf-16"),
        b"; Acknowledge: J\xf6rg\n\n" + SWF.encode(),
    ],
    ids=["plain", "gzip", "twice", "windows", "utf-16", "latin-1"],
)
def test_swf_reads_alike_however_it_was_stored(read, stored):
    log = read(stored)
    assert list(log.jobs) == [Job("1", "1", "", 0, 50, 60, 2), Job("2", "1", "", 5, 9, 20, 8)]
    assert (log.format, log.processors) == ("swf", 8)
    assert log.sha256 == hashlib.sha256(stored).hexdigest()


def test_names_in_a_code_page_stay_apart(read):
    rows = [b"JobID|User|Submit|Start|End|NCPUS|State"]
    times = b"2024-01-01T10:00:00|2024-01-01T10:00:00|2024-01-01T11:00:00"
    rows += [b"%d|j%crg|%s|1|COMPLETED" % (id, it, times) for id, it in ((1, 0xF6), (2, 0xFC))]
    assert [job.user for job in read(b"\n".join(rows)).jobs] == [r"j\xf6rg", r"j\xfcrg"]


def test_cleaning_accounts_for_every_job_that_it_touches(read):
    log = read(
        swf_line(1, 9, 70, 1, 60)
        + swf_line(2, 8, 30.6, 1, -1)
        + swf_line(3, 7, -1, 1, 60)
        + swf_line(4, 7, 0, 1, 60)
        + swf_line(5, 7, 10, -1, 60)
        + "6 1 -1 10 3 -1 -1 -1 60 2048 1 1 -1 -1 -1 -1 -1 -1 {extra} columns\n"
    )
    assert [(j.id, j.run, j.estimate, j.cpus, j.memory_mib) for j in log.jobs] == [
        ("6", 10, 60, 3, 6),
        ("2", 31, 31, 1, 0),
        ("1", 60, 60, 1, 0),
    ]
    assert said(log) == [
        "2 jobs skipped: no run time (first: job 3)",
        "1 job skipped: no processors (job 5)",
        "1 job altered: ran past its estimate, and now ends there (job 1)",
        "1 job altered: no estimate, so the run time stands in for it (job 2)",
    ]


def test_a_limit_stops_the_reading_but_not_the_hash(read):
    text = SWF + "not a job\n" * 50_000
    log = read(stored := gzip.compress(text.encode(), 0), limit=2)
    assert (len(log.jobs), log.sha256) == (2, hashlib.sha256(stored).hexdigest())


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (SWF + "3 6 -1 10\n", 5),
        (SWF + swf_line(3, 6, "nan", 1, 60), 5),
        (SACCT + sacct_row() + sacct_row(limit="soon"), 3),
        (SACCT + "6|ada|cut\n" + sacct_row(), 2),
        (SACCT + sacct_row() + sacct_row("7_[9-1]"), 3),
        (pbs_end(more="exec_host=a/0") + "\n" + pbs_end(more="Resource_List.mem=lots"), 3),
    ],
    ids=["short", "nan", "limit", "cut", "range", "size"],
)
def test_a_broken_line_is_named_and_can_be_skipped(read, text, line):
    with pytest.raises(InvalidInput, match=f"line {line}: .*--skip-broken"):
        read(text)
    assert read(text, skip_broken=True).remarks.skipped == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (b"\x89PNG\x00\xff", "not a log that ccs reads"),
        (gzip.compress(SWF.encode())[:-12], "cut short"),
        (swf_line(1, 0, 0, 1, 1), "no job that ran"),
        ("JobID|Elapsed|NCPUS\n1|00:01:00|1\n", "lacks the column Submit"),
        ('[{"id": 1}]', "Record 1 .* lacks 'state'"),
        ('[\n{"id": 1,,}]', "line 2"),
    ],
    ids=["empty", "binary", "cut", "idle", "column", "record", "json"],
)
def test_what_cannot_be_read_says_why(read, content, cause):
    with pytest.raises(InvalidInput, match=cause):
        read(content)


def test_sacct_gives_memory_and_gpus(read):
    tres = "cpu=4,gres/gpu:a100=2,gres/gpu=2,gres/gpumem=80G,mem=1.50G,node=2"
    (job,) = read(SACCT + sacct_row(tres=tres)).jobs
    assert job == Job("7", "ada", "", NOON, 3600, 7200, 4, 2, 1536, 2, logged_wait=30)


@pytest.mark.parametrize(
    ("memory", "gres", "totals"),
    [("100Mc", "gpu:2", (800, 4)), ("1Gn", "gpu:v100:1", (2048, 2)), ("3G", "gpu", (3072, 2))],
)
def test_older_sacct_counts_by_cpu_or_by_node(read, memory, gres, totals):
    head = "JobID|Submit|ElapsedRaw|NCPUS|NNodes|ReqMem|ReqGRES|\n"
    (job,) = read(f"{head}1|{NOON}|5|8|2|{memory}|{gres}|\n").jobs
    assert (job.memory_mib, job.gpus) == totals


def test_sacct_gives_the_account_and_the_class(read):
    (job,) = read(f"JobID|Account|QOS|Submit|ElapsedRaw|NCPUS\n1|physics|debug|{NOON}|5|8\n").jobs
    assert (job.account, job.qos) == ("physics", "debug")


def test_sacct_steps_are_no_jobs_and_a_range_is_many(read):
    rows = [sacct_row("7_[1-5:2,9%2]"), sacct_row("7_1.batch"), sacct_row("8", state="RUNNING")]
    log = read(SACCT + "".join(rows))
    assert [job.id for job in log.jobs] == ["7_1", "7_3", "7_5", "7_9"]
    assert said(log) == [
        "1 job skipped: it had not ended (job 8)",
        "1 line ignored: a job step (line 3)",
    ]


def test_sacct_survives_pipes_and_newlines_in_what_users_typed(read):
    rows = [sacct_row(name="a|b", line="ls | wc"), sacct_row("8", "a\nb", line="x\n y | z\nfi")]
    plain = read(SACCT + sacct_row() + sacct_row("8"))
    assert list(read(SACCT + "".join(rows)).jobs) == list(plain.jobs)


def test_sacct_exports_may_overlap_and_differ_in_their_columns(read):
    other = "Start,Submit,JobID,NCPUS,Elapsed\n"
    other += "".join(f"2027-03-01 12:00:30,2027-03-01 12:00:00,{id},2,10:00\n" for id in (7, 8))
    log = read(SACCT + sacct_row(), other)
    assert [(job.id, job.cpus, job.run) for job in log.jobs] == [("7", 4, 3600), ("8", 2, 600)]
    assert log.remarks.skipped == 1


@pytest.mark.parametrize(
    ("fields", "size"),
    [
        ("Resource_List.nodes=2:ppn=4:gpus=1:fast Resource_List.pmem=1gb", (8, 2, 8192, 2)),
        ("exec_host=a/0+a/1+b/0-3,7 Resource_List.ncpus=1", (7, 2, 0, 0)),
        ("exec_host=a/0*6+b/0*6 Resource_List.ngpus=3 Resource_List.mem=2048kb", (12, 2, 2, 3)),
    ],
)
def test_pbs_dialects_give_the_size(read, fields, size):
    (job,) = read(pbs_end(more=f"{fields} Resource_List.walltime=100:00:00")).jobs
    assert job == Job("9.head", "ada", "q", 1000, 540, 360_000, *size, logged_wait=60)


def test_a_pbs_job_is_followed_from_one_day_to_the_next(read):
    queued = "".join(f"02/28/2027 23:00:00;Q;{id}.head;queue=q\n" for id in (8, 9))
    log = read(queued, pbs_end(more="exec_host=a/0 Resource_List.walltime=600"))
    assert [job.id for job in log.jobs] == ["9.head"]
    assert [(remark.count, remark.first) for remark in log.remarks] == [(1, "job 8.head")]


def test_a_history_replays_reservations_and_not_what_ran_in_them(read):
    record = {
        "id": 1,
        "user": "ada",
        "state": "completed",
        "cpus": 2,
        "time_limit": 600,
        "submitted": "2027-03-01T11:00:00Z",
        "at": "2027-03-01T12:00:00Z",
        "start": "2027-03-01T12:00:00Z",
        "end": "2027-03-01T12:05:00Z",
    }
    others = [{"inside": 1}, {"state": "running"}, {"state": "cancelled", "start": None}]
    log = read(json.dumps([record, *(record | other for other in others)], indent=2))
    assert list(log.jobs) == [Job("1", "ada", "", NOON, 300, 600, 2, logged_wait=0)]
    assert log.remarks.skipped == 3


def test_what_is_written_as_swf_reads_back(read):
    log = read(SACCT + sacct_row(tres="mem=2G"))
    (job,) = read("\n".join(swf.write(log))).jobs
    assert job == Job("1", "1", "", 0, 3600, 7200, 4, memory_mib=2048, logged_wait=30)
