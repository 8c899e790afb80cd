import re
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.launchers import LauncherError
from ccs.model.errors import InvalidInput, Refused
from ccs.sessions.apps import all_apps, find_app
from ccs.sessions.forms import Form, parse_form
from ccs.sessions.preprocess import SessionRequest, preprocess
from tests.sessions.rig import printing, write_app

NODES = [{"name": f"n{n}", "partitions": ["main"]} for n in range(1, 5)]


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "user"))
    monkeypatch.setenv("CCS_SITE_DIRECTORY", str(tmp_path))
    return tmp_path


def walk(name="app", answers=None, **request):
    """The forms that are asked, each answered with its defaults, and what would be started."""
    wish, asked = SessionRequest(find_app(name), request, answers or {}), []
    while isinstance(step := preprocess(wish, lambda: NODES), Form):
        asked.append(step.name)
        defaults = step.read({field.name: field.defaults for field in step.fields})
        wish = replace(wish, answers={**wish.answers, step.name: defaults})
    return asked, step


def test_listed_forms_come_before_a_form_script_and_that_before_form_html(site):
    write_app(site, "app")
    assert walk()[0] == []
    write_app(site, "app", form__html="<input name=a value=1>")
    assert walk()[1].answers == {"form.html": {"a": "1"}}
    write_app(
        site, "app", form_script=printing("'<input name=b value=%s>' % it['request']['cpus']")
    )
    assert walk(cpus=3)[1].answers == {"form_script": {"b": "3"}}
    second = printing("'<input name=c value=%s1>' % it['answers']['form.html']['a']")
    listed = 'forms[] = form.html\nforms[] = {"file": "second", "type": "script"}'
    write_app(site, "app", listed, second=second)
    assert walk()[1].answers == {"form.html": {"a": "1"}, "second": {"c": "11"}}


def test_a_preset_answer_skips_its_form(site):
    metadata = 'forms[]=a\nforms[]=b\nforms[]=c\n[answers]\na = {"x": 1}'
    write_app(site, "app", metadata, a="", b="", c="")
    asked, wish = walk(answers={"c": {}})
    assert (asked, wish.answers) == (["b"], {"a": {"x": 1}, "b": {}, "c": {}})


def test_a_site_overrides_one_file_of_a_shipped_app(site):
    write_app(
        site, "jupyterlab", None, transform=printing("{'request': {'gpus': 1, 'cpus': None}}")
    )
    assert walk("jupyterlab")[1].request == {"gpus": 1}
    assert "shipped" in str(find_app("jupyterlab").scripts.file("run"))


def test_a_broken_app_hides_no_other(site):
    write_app(site, "app", "nonsense")
    apps = all_apps()
    assert "line 1" in str(apps["app"])
    assert apps["terminal"].title == "Terminal"


def test_the_node_scripts_only_narrow_what_the_user_has_left(site):
    some = "{'nodes': ['n3', 'n4', 'n9']}"
    write_app(site, "app", node_filter=printing(some))
    assert walk(exclude="n4")[1].request == {"exclude": "n[1-2,4]"}
    with pytest.raises(Refused, match="No node that suits app"):
        walk(on="n2")
    write_app(site, "app", node_select=printing("{'node': it['nodes'][-1]['name']}"))
    assert walk(exclude="n4")[1].request == {"exclude": "n4", "on": "n3"}


def test_preprocess_takes_the_place_of_all_the_steps(site):
    form = "{'form': {'name': 'mine', 'html': '<input name=n value=2>'}}"
    done = "{'request': {'cpus': it['answers']['mine']['n'], 'on': it['nodes'][0]['name']}}"
    script = printing(f"{done} if it['answers'] else {form}")
    write_app(site, "app", preprocess=script, form__html="", transform="#!/bin/sh\nexit 1")
    asked, wish = walk()
    assert (asked, wish.request) == (["mine"], {"cpus": "2", "on": "n1"})


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"transform": "#!/bin/sh\necho No licence left. >&2; exit 1"}, "failed: No licence left"),
        ({"transform": printing("{'request': {'priority': 9}}")}, "has the key 'priority'"),
        ({"transform": printing("{'request': {'cpus': [1]}}")}, "whole number for cpus"),
        ({"transform": printing("{'answers': 3}")}, "must print objects"),
        ({"node_filter": printing("{}")}, "must print a list"),
        ({"node_select": printing("{'node': 'n9'}")}, "one of the names that it was given"),
        ({"preprocess": printing("{'form': {'name': 'a', 'html': ''}}")}, "not yet answered"),
        ({"metadata": "forms[] = ../app/metadata.ini"}, "names no file"),
        ({"metadata": "[answers]\nform.html = 3"}, "not a JSON object"),
        ({"form__html": "x" * 300_000}, "over 256 KiB"),
    ],
)
def test_a_script_that_fails_or_breaks_the_contract_is_named(site, files, message):
    write_app(site, "app", **files)
    with pytest.raises((LauncherError, InvalidInput), match=message):
        walk()


FORM = """
<label>Project <input name="project" required></label>
<label for="k">Kernel</label>
<select id="k" name="kernel"><option>py<option value="r" selected>R</select>
<fieldset><legend>Data</legend>
  <label><input type="checkbox" name="data" value="a" checked> A</label>
  <label><input type="checkbox" name="data" value="b"> B</label>
</fieldset>
<textarea name="notes">
one
two</textarea>
"""


@pytest.mark.parametrize("saved", [FORM, "\ufeff" + FORM.replace("\n", "\r\n")])
def test_a_form_has_fields_with_labels_defaults_and_choices(site, saved):
    (write_app(site, "app") / "form.html").write_bytes(saved.encode())
    form = preprocess(SessionRequest(find_app("app")), list)
    assert [(field.label, field.defaults, field.choices) for field in form.fields] == [
        ("Project", [""], None),
        ("Kernel", ["r"], ["py", "r"]),
        ("Data", ["a"], ["a", "b"]),
        ("", ["one\ntwo"], None),
    ]
    answers = form.read({"project": ["$(x)"], "data": ["a", "b"], "other": ["1"]})
    assert answers == {"project": "$(x)", "kernel": "", "data": ["a", "b"], "notes": ""}
    with pytest.raises(InvalidInput, match="project needs an answer"):
        form.read({})
    with pytest.raises(InvalidInput, match="kernel cannot be 'c'"):
        form.read({"project": ["p"], "kernel": ["c"]})


PIECES = [
    *("<script>", "</script>", "<form action=/x>", "</form>", "</div>", "<div class=answer>"),
    *(
        "<input name=action onfocus=x formaction=/x>",
        "<input type=submit>",
        "<a href=javascript:x>",
    ),
    *("<meta http-equiv=refresh>", "<textarea>", "</textarea>", "<svg>", "<!--", "-->", "<p", '"'),
    *("<p title='\"><script>'>", "&lt;script&gt;", "<select>", "<button data-fill=1>", ">"),
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8))
def test_nothing_in_a_form_runs_submits_or_leaves_its_place(pieces):
    html = parse_form("form.html", "".join(pieces)).html
    tag = r'</?(div|input|a|textarea|p|select)( name="answer\.\w+"| title="[^"<>]*")*>'
    assert not set(re.sub(tag, "", html)) & set('<>"')
    assert html.count("<div") == html.count("</div")
    assert html.count("<textarea") == html.count("</textarea")
