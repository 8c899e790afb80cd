"""Slurm's words as the SDK's, with no island."""

import itertools
from collections import Counter
from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs import InvalidInput
from ccs.compat.slurm.step_placement import Room, Step
from ccs.parsing.notation import parse_array
from ccs.parsing.script import Script
from ccs.parsing.slurm import notation
from ccs.parsing.slurm.options import SBATCH, SBATCH_VARIABLES, from_environment
from ccs.parsing.slurm.request import request


def translated(line: str, notices: list[str] | None = None):
    return request(SBATCH.read(line.split())[0], [].append if notices is None else notices.append)


def read_directives(path, text, notice):
    return Script(path, text, notice).slurm


@pytest.mark.parametrize(
    ("line", "keywords"),
    [
        ("", {}),
        ("-N2", {"nodes": "2"}),
        ("-N 1-15", {"nodes": "1-15"}),
        ("-N4 -n2", {"nodes": "2", "tasks": "2"}),
        ("-n8 -c4 --mem-per-cpu 500", {"tasks": "8", "cpus": "4", "mem_per_cpu": 500}),
        ("-N2 --tasks-per-node=16", {"nodes": "2", "tasks_per_node": 16}),
        ("-n8 --ntasks-per-node=4", {"nodes": "2", "tasks_per_node": 4}),
        ("-n7 --ntasks-per-node=4", {"nodes": "2", "tasks": "7"}),
        ("--mem=64GB", {"mem": 65536}),
        ("--mem=1048577K", {"mem": 1025}),
        ("--mem=0", {"exclusive": True}),
        ("--gres=gpu", {"gpus_per_node": "1", "cpus": None}),
        ("--gres=gpu:4090:2 -c8", {"gpus_per_node": "4090:2", "cpus": "8"}),
        ("--gres=gpu:0", {}),
        ("-G2 --cpus-per-gpu=3 --mem-per-gpu=1G", {"gpus": "2", "cpus": "6", "mem": 2048}),
        ("-n3 --gpus-per-task=2", {"tasks": "3", "gpus": "6", "cpus": None}),
        (
            "-N2 -n8 -c1 --gres=gpu:a100:4 --gpus-per-task=1 -G8",
            {"nodes": "2", "tasks": "8", "gpus_per_node": "a100:4"},
        ),
        ("-G2 --ntasks-per-gpu=2", {"tasks": "4", "gpus": "2", "cpus": None}),
        (
            "--gres=gpu:2 --ntasks-per-gpu=2",
            {"nodes": "1", "tasks": "4", "gpus_per_node": "2", "cpus": None},
        ),
        ("-n4 --ntasks-per-gpu=2", {"tasks": "4", "gpus": "2", "cpus": None}),
        (
            "-n2 --tres-per-task=cpu=3,gres/gpu:a100=1",
            {"tasks": "2", "cpus": "3", "gpus": "a100:2"},
        ),
        (
            "--gres=nvme:100,gpu:2,fpga --tmp=1G -c1",
            {"gpus_per_node": "2", "resource": {"nvme": 100, "fpga": 1, "tmp": 1024}},
        ),
        ("-N2 -n4 --mincpus=5", {"nodes": "2", "tasks": "4", "cpus": "3"}),
        ("-N2 -n64 -O", {"nodes": "2"}),
        ("-N2-4 --use-min-nodes", {"nodes": "2"}),
        ("-w n[1-2] -x n3", {"nodes": "2", "on": ["n1", "n2"], "exclude": ["n3"]}),
        ("--constrain=a&(b|c)", {"feature": ["a", "b|c"]}),
        ("-L a*2,b", {"licence": ["a:2", "b"]}),
        ("-t 1:00:00 --time-min=20", {"time": (1200, 3600)}),
        ("-t UNLIMITED", {}),
        ("--signal=B:SIGUSR1@600", {"signal": "10@600s", "if_caught": True}),
        ("-d afterok:1:2_3,afterany:4", {"after": ("1", "2_3"), "after_any": ("4",)}),
        ("--mail-type=begin,FAIL", {"notify": ["failure", "start"]}),
        ("--mail-type=begin --mail-type=end", {"notify": ["end", "start"]}),
        ("--mail-type=END,NONE", {}),
        ("-HJx --comment=why", {"hold": True, "name": "x", "label": {"comment": "why"}}),
    ],
)
def test_options_become_keywords(line, keywords):
    expected = {"cpus": "1"} | keywords
    assert translated(line) == {name: value for name, value in expected.items() if value}


@pytest.mark.parametrize(
    "option",
    [
        *("--gres=gpu:a:1,gpu:b:1", "--gres=ssd:fast:1", "--contiguous", "--gpu-bind=near"),
        *("--hint=fast", "--distribution=arbitrary", "--gpu-bind=mask_gpu:0", "--core-spec=2"),
        *("--constraint=[a|b]", "--constraint=a*2", "--dependency=aftercorr:1", "--uid=ada"),
        *("--dependency=afterok:1?afterok:2", "--ear=off", "--time=soon"),
        *("--mem=$MEM", "--ntasks=0", "--begin=whenever", "--cpus-per-gpu=2", "--signal=NOPE"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(option):
    with pytest.raises(InvalidInput, match=option.partition("=")[0]):
        translated(option)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("-N2 -G2 --gres=gpu:2", "the same number"),
        ("-N1-2 --gpus-per-task=1 --gres=gpu:1", "the same number"),
        ("-G a100:1 --gres=gpu:h100:1", "a100 and h100"),
        ("-t5 --time-min=10", "--time-min is longer"),
        ("-N3 -w n1", "--nodelist"),
        ("--mem=1G --mem-per-cpu=1G", "--mem and --mem-per-cpu"),
        ("-G1 -c2 --cpus-per-gpu=4", "--cpus-per-gpu and --cpus-per-task"),
    ],
)
def test_options_that_do_not_agree_are_refused(line, cause):
    with pytest.raises(InvalidInput, match=cause):
        translated(line)


@pytest.mark.parametrize("option", ["--mem-bind=rank", "--nice"])
def test_what_is_harmless_gets_a_notice(option):
    notices = []
    translated(option, notices)
    assert [text.split()[0] for text in notices] == [option.partition("=")[0]]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("2027-03-01T14:00", "2027-03-01T14:00:00"),
        ("2027-03-01T14:00:05", "2027-03-01T14:00:05"),
        ("2027-03-01", "2027-03-01T00:00:00"),
        ("03/01/27", "2027-03-01T00:00:00"),
        ("030127-9:30", "2027-03-01T09:30:00"),
        ("teatime", "T16:00:00"),
        ("4:15pm", "T16:15:00"),
    ],
)
def test_times_are_read_in_slurms_forms(text, shown):
    assert notation.format_instant(notation.parse_instant(text)).endswith(shown)


@pytest.mark.parametrize(
    ("text", "past", "shown"),
    [
        ("3/1", False, "2028-03-01T00:00:00"),
        ("0701-9:30", False, "2027-07-01T09:30:00"),
        ("12/24", True, "2026-12-24T00:00:00"),
        ("06/20", True, "2027-06-20T00:00:00"),
        ("14:00", True, "2027-06-15T14:00:00"),
        ("tomorrowT09:00", False, "2027-06-16T09:00:00"),
        ("teatime tomorrow", False, "2027-06-16T16:00:00"),
        ("now - 2 days", True, "2027-06-13T18:00:00"),
    ],
)
def test_what_a_time_leaves_out_is_filled_in_as_slurm_does(text, past, shown):
    now = datetime(2027, 6, 15, 18).astimezone()
    assert notation.format_instant(notation.parse_instant(text, past=past, now=now)) == shown


def test_a_variable_sets_an_option_or_a_flag(monkeypatch):
    values = {"ARRAY_INX": "1-3", "EXCLUSIVE": "", "WAIT": "yes", "NO_REQUEUE": "0", "QOS": ""}
    for name, value in values.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    read = from_environment(SBATCH, SBATCH_VARIABLES)
    assert read == {"array": "1-3", "exclusive": "", "wait": ""}


def test_the_lines_of_pbs_which_slurm_would_honour_get_a_notice():
    notices = []
    assert read_directives("x.sh", b"#!/bin/sh\n#PBS -l nodes=2\n", notices.append) is None
    assert notices == [
        "x.sh, line 2 is ignored: ccs reads #CCS and #SBATCH lines, and no #PBS lines."
    ]


def test_directives_are_read_as_slurm_reads_them():
    notices = []
    script = b"""#! /bin/bash -l
#SBATCH -N1 -t16:00:00\t--mem 4G   # why
##SBATCH -N9
#
#SBATCH --job-name="two words" --begin=2027-10-20T09:00:00# no blank
   #SBATCH -N8
#SBATCH --mem=1G --mail-type=begin
#SBATCH --mail-type=end
set -e
#SBATCH -N7
"""
    assert read_directives("x.sh", script, notices.append) == {
        "nodes": "1",
        "time": "16:00:00",
        "job-name": "two words",
        "begin": "2027-10-20T09:00:00",
        "mem": "1G",
        "mail-type": "begin,end",
    }
    assert notices == [
        "x.sh, line 6 is ignored: #SBATCH counts only at the start of a line.",
        "x.sh, line 10 is ignored: options count only above the first command.",
    ]


@pytest.mark.parametrize(
    ("line", "cause"),
    [("--n=1", "ambiguous"), ("-J two words", "stray"), ("-J 'open", "left open"), ("-t", "needs")],
)
def test_a_mistake_in_a_directive_names_its_line(line, cause):
    with pytest.raises(InvalidInput, match=f"x.sh, line 2: .*{cause}"):
        read_directives("x.sh", f"#!/bin/sh\n#SBATCH {line}\n".encode(), print)


@settings(derandomize=True)
@given(st.sets(st.integers(0, 40), min_size=1))
def test_folded_indices_read_back_the_same(indices):
    assert set(parse_array(notation.format_indices(indices)).indices) == indices


@settings(derandomize=True, max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, 6), st.integers(0, 3)), min_size=1, max_size=4),
    st.builds(
        Step,
        tasks=st.integers(1, 9),
        nodes=st.none() | st.integers(1, 4).map(lambda count: (count, count)),
        tasks_per_node=st.none() | st.integers(1, 3),
        cpus_per_task=st.integers(1, 3),
        gpus_per_task=st.integers(0, 1),
    ),
)
def test_a_step_is_placed_if_and_only_if_some_placement_fits(free, step):
    rooms = {f"n{n}": Room(1, range(cpus), range(gpus), 0) for n, (cpus, gpus) in enumerate(free)}

    def fits(counts: Counter) -> bool:
        return (not step.nodes or len(counts) == min(step.nodes[0], step.tasks)) and all(
            count <= (step.tasks_per_node or count)
            and count * step.cpus_per_task <= len(rooms[node].cpus)
            and count * step.gpus_per_task <= len(rooms[node].gpus)
            for node, count in counts.items()
        )

    every = map(Counter, itertools.combinations_with_replacement(rooms, step.tasks))
    counts = {node: it.tasks for node, it in (step.place(rooms) or {}).items()}
    assert counts in (list(filter(fits, every)) or [{}])
