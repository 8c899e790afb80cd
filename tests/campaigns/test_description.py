import json
import re

import pytest

from ccs.client.campaigns.definition import draw_up, read_file
from ccs.client.campaigns.placeholders import Template
from ccs.client.campaigns.wfformat import read_workflow
from ccs.model.errors import InvalidInput


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    monkeypatch.setenv("CCS_HOME", str(tmp_path / "home"))


def tasks_of(directory, **step):
    description = {"steps": [{"name": "s", "command": ["true"]} | step]}
    return [(task.name, dict(task.values)) for task in draw_up(description, directory).tasks]


def test_a_glob_names_tasks_by_what_follows_its_fixed_part(tmp_path):
    for name in ("in[1]/data/b/x.txt", "in[1]/data/a/x.txt", "in[1]/data/a/y.dat"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("1\n2\n")
    names = [name for name, _ in tasks_of(tmp_path / "in[1]", glob="data/**/*.txt")]
    assert names == [b"a/x.txt", b"b/x.txt"]
    assert tasks_of(tmp_path / "in[1]", glob="data/a/*.dat", lines=1) == [
        (b"y.dat.0000001", {"item": b"y.dat"}),
        (b"y.dat.0000002", {"item": b"y.dat"}),
    ]


def test_the_files_that_a_command_names_are_part_of_what_it_does(tmp_path):
    for name in ("fit.py", "model", "log", "a b"):
        (tmp_path / name).touch()
    for command, expected in (
        ("python fit.py --model='model' 2>> log", ["fit.py", "model"]),
        (["./fit.py", "a b"], ["fit.py", "a b"]),
    ):
        (step,) = draw_up({"steps": [{"name": "s", "command": command}]}, tmp_path).definition.steps
        names = [file.url.decode().rpartition("/")[2] for file in step.programs]
        assert [name for name in names if name != "bash"] == expected


def test_a_range_includes_its_end(tmp_path):
    assert [it["item"] for _, it in tasks_of(tmp_path, range="0-10:5")] == [b"0", b"5", b"10"]


@pytest.mark.parametrize(
    "data",
    [
        'name,rate\n"Zoë, A",0.1\nb,2\n'.encode(),
        "\ufeffname;rate\r\nZoë, A;0.1\r\n;\r\nb;2".encode(),
        "\nname\trate\t\nZoë, A\t0.1\t\nb\t2\t\n".encode("utf-16"),
        'sep=,\nname , rate\n"Zoë, A", 0.1\nb, 2\n\n'.encode(),
        'name   ,rate\n"Zoë, A" ,0.1 \nb        ,2 '.encode(),
    ],
)
def test_a_csv_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "runs.csv").write_bytes(data)
    assert tasks_of(tmp_path, csv="runs.csv") == [
        (b"0000001", {"item": b"1", "name": "Zoë, A".encode(), "rate": b"0.1"}),
        (b"0000002", {"item": b"2", "name": b"b", "rate": b"2"}),
    ]


def test_spaces_in_a_quoted_cell_stay(tmp_path):
    (tmp_path / "runs.csv").write_text('a,b\n5" disk ," x ,""y"" "\n')
    ((_, values),) = tasks_of(tmp_path, csv="runs.csv")
    assert (values["a"], values["b"]) == (b'5" disk', b' x ,"y" ')


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["train", "--lr={rl}"], "no {rl}. They have {item}, {lr}, {outdir}, {seed} and {task}."),
        ("train > log_{sede}.txt", "For the text {sede} itself, write {{sede}}."),
        (["train", "{learning-rate}"], "no {learning-rate}"),
        (["train", "{ lr }"], "no { lr }"),
        (["train", "{lr:.3f}"], "no {lr:.3f}"),
        (["train", "{lr!r}"], "no {lr!r}"),
        (["train", "{seed:>3}"], "no {seed:>3}"),
        ("train --seed ${seed}", "For the placeholder, write {seed}."),
        (["train", "{outdir}"], "{outdir} is a column, and also a placeholder of ccs"),
    ],
)
def test_a_misspelt_placeholder_never_reaches_the_command(tmp_path, command, message):
    (tmp_path / "runs.csv").write_text("lr,seed,outdir\n0.1,7,runs/a\n")
    with pytest.raises(InvalidInput, match=re.escape(message)):
        tasks_of(tmp_path, csv="runs.csv", command=command)


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        *((it, it) for it in ("{print}", "{print $1}", "NR==1{next}", "{n++}", "${HOME}", "{}")),
        *((it, it) for it in ("a{3}", "{1,3}", "{a,b}", "{a..z}", "%{http_code}", "HEAD^{tree}")),
        *((it, it) for it in ("\\p{L}", "{{.Id}}", "{name: .name}", "item=1; ${item}")),
        ('{"n": {item}}', '{"n": 7}'),
        ("f'{{x}}' {{item}} {{input}} {{item:03d}}", "f'{x}' {item} {input} {item:03d}"),
        ("{{{x}}}", "{{x}}"),
    ],
)
def test_a_commands_own_braces_stay_usable(tmp_path, word, expected):
    description = {"steps": [{"name": "s", "range": "7-7", "command": ["echo", word]}]}
    (step,) = draw_up(description, tmp_path).definition.steps
    arguments, _ = Template(step.command, step.literals).fill({"item": b"7"})
    assert arguments[1].decode() == expected


@pytest.mark.parametrize("encoding", ["cp1251", "koi8-r", "shift_jis"])
def test_a_csv_in_a_code_page_is_refused_and_not_garbled(tmp_path, encoding):
    (tmp_path / "runs.csv").write_bytes("city\nOslo\nМосква\n".encode(encoding))  # noqa: RUF001
    with pytest.raises(InvalidInput, match=r"runs.csv.*line 3 is not UTF-8 text. Save it as UTF-8"):
        tasks_of(tmp_path, csv="runs.csv")


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ('input = "none.txt"', "The input none.txt cannot be used: No such file"),
        ('input = "empty"\nlines = 1', "The input empty is empty"),
        ('glob = "*.tif"', "No file matches *.tif"),
        ('range = "9-1"', "is not a range"),
        ('range = "1-999999999999"', "at most 9,999,999 tasks"),
        ('csv = "ragged.csv"', "ragged.csv, line 3: it has 3 fields, and the header has 2"),
        ('csv = "titled.csv"', "titled.csv, line 2: a value has no column"),
        ('range = "1-2"\nglob = "*"', "not from both"),
        ("line = 1", 'Did you mean "lines"?'),
        ('range = "1-2"\nlines = 2', "nothing to split"),
        ('[[steps]]\nname = "t"\ncommand = "cat <<E\\n{item}\\nE"', "in a here-document"),
        ('after = "s"', "No step above it is called 's'"),
        ('time = "2h"\n[pilots]\ntime = "1h"', "A task of 2h is too long for a pilot of 1h"),
        ('[[steps]]\nname = "t"\ncommand = "cat {inptu}"\nafter = "s"', "have no {inptu}"),
        ('[[steps]]\nname = "t"\ncommand = "cat {input}"\nrange = "1-2"', "have no {input}"),
        ('[[steps]]\nname = "t"\ncommand = "cat {inputs}"\nafter = "s"', "argument by itself"),
        ('[[steps]]\nname = "t"\ncommand = "cat"\nafter = "s"\nby = "size"', "gather by 'size'"),
    ],
)
def test_a_mistake_is_named(tmp_path, steps, message):
    (tmp_path / "empty").write_text("\n")
    (tmp_path / "titled.csv").write_text("My runs,\na,b\n1,2\n")
    (tmp_path / "ragged.csv").write_text("a,b\n1,2\n1,2,3\n")
    (tmp_path / "c.toml").write_text(f'[[steps]]\nname = "s"\ncommand = "true"\n{steps}')
    with pytest.raises(InvalidInput, match=re.escape(message)):
        list(read_file(tmp_path / "c.toml").tasks)


def workflow(directory, document):
    (directory / "w.json").write_text(json.dumps({"workflow": document}))
    return read_workflow(directory / "w.json", 0.5)


def test_each_version_of_wfformat_gives_the_same_graph(tmp_path):
    late, early = {"name": "b_ID02", "parents": ["a_ID01"]}, {"name": "a_ID01"}
    forms = [
        {"jobs": [late | {"runtime": 4}, early]},
        {"tasks": [late | {"runtimeInSeconds": 4}, early]},
        {
            "specification": {
                "tasks": [
                    {"name": "b", "id": "b_ID02"},
                    {"name": "a", "id": "a_ID01", "children": ["b_ID02"]},
                ]
            },
            "execution": {"tasks": [{"id": "b_ID02", "runtimeInSeconds": 4}]},
        },
    ]
    for read in (workflow(tmp_path, form) for form in forms):
        assert read.steps == ["a", "b"]
        assert [(it.parents, it.values["seconds"]) for it in read.tasks] == [
            ([], b"0.000"),
            ([1], b"2.000"),
        ]


@pytest.mark.parametrize(
    ("tasks", "message"),
    [
        ([{"name": "a", "parents": ["a"]}], "'a' depends on itself"),
        ([{"name": "a", "parents": ["b"]}], "'a' names 'b', which is no task"),
        ([{"name": "a"}, {"name": "a"}], "Two tasks share their name"),
        ([{"id": "a"}], "'name' is missing"),
        (7, "Give a file in WfFormat"),
    ],
)
def test_a_broken_workflow_is_refused(tmp_path, tasks, message):
    with pytest.raises(InvalidInput, match=message):
        workflow(tmp_path, {"tasks": tasks})
