"""`sacctmgr dump` as accounts and config. The people in tux.cfg are Debian's system users."""

import tomllib
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.compat.slurm.dump_import import import_dump
from ccs.compat.slurm.dump_parser import is_dump
from ccs.model.errors import InvalidInput

TUX = Path(__file__).with_name("tux.cfg")


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    def run(text):
        file.write_text(text, encoding="utf-8", newline="")
        return import_dump(file)

    file = tmp_path_factory.mktemp("dump") / "tux.cfg"
    return run


def test_the_tree_comes_with_its_shares_budgets_limits_and_members():
    science, arts, physics, biology = import_dump(TUX).accounts.values()
    assert science == {
        "parent": "",
        "shares": 60,
        "add": [],
        "member_shares": {},
        "cpu_hours": 100_000,
        "gpu_hours": 1000,
        "limits": {"max_cpus": 512, "max_gpus": 16},
        "member_limits": {"*": {"max_waiting": 1000}},
    }
    each = {"max_nodes_per_job": 2, "max_time": 86_400, "max_waiting": 1000}
    assert arts["member_limits"] == {"*": each, "departed": {"max_running": 2}}
    assert (physics["parent"], physics["member_shares"]) == ("science", {"daemon": 2, "bin": 1})
    assert (physics["default_for"], arts["default_for"]) == (["daemon"], ["bin", "departed"])
    assert (biology["shares"], biology["member_shares"]) == ("parent", {"sys": "parent"})


def test_qos_become_classes_for_those_who_had_them():
    config = tomllib.loads(import_dump(TUX).config)
    high = {"priority": 100, "accounts": ["physics"], "max_time": "4h"}
    assert config["qos"] == [
        {"name": "normal"},
        {"name": "high", "max_cpus": 32, "max_gpus": 2} | high,
        {"name": "scavenger", "preemptible": True},
    ]
    assert config["limits"] == [
        {"max_running": 5000},
        {"qos": "high", "max_cpus": 64},
        {"qos": "scavenger", "account": "*", "max_running": 50},
    ]


def test_what_is_not_carried_over_is_listed_with_its_line():
    result = import_dump(TUX)
    assert [line.split(": ")[:2] for line in result.missed] == [
        [f"tux.cfg:{number}", setting]
        for number, settings in {
            4: "Preempt=scavenger Priority=...",
            5: "UsageFactor=0.000000",
            9: "GrpTRES=gres/gpu:tesla=4 GrpTRES=mem=2T GrpTRESMins=...",
            15: "Coordinator=physics",
            18: "Fairshare=1 MaxJobs=1 Partition=debug",
            21: "AdminLevel=Operator",
        }.items()
        for setting in settings.split()
    ]
    assert result.needless == ["Description", "Organization"]


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("'", '"').replace('it"s', "it's"),
        lambda text: text.replace("'physics'", "Physics").replace("Fairshare", "FAIRSHARE"),
        lambda text: text.replace(":Fairshare", " : \\\n Share").replace("Account -", "account-"),
        lambda text: text.replace("Job=1440", "Job=1-00:00:00:").replace("QOS='+", "QOS+='"),
    ],
)
def test_a_dump_may_be_written_in_any_way_that_slurm_loads(imported, change):
    ours, theirs = import_dump(TUX), imported(change(TUX.read_text()))
    assert (theirs.accounts, theirs.config) == (ours.accounts, ours.config)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("Parent - 'x'", "tux.cfg:1: The parent 'x' needs an Account line"),
        ("Account - a\nAccount - A", "tux.cfg:2: 'a' is there twice"),
        ("Account - a:Fairshare=many", "must have a whole number"),
        ("Account - a:Description='open", "not of the form :Key=Value"),
        ("Account - a:QOS='x,*'", "cannot be a name"),
        ("Acount - a", "A line begins with Cluster"),
        ("Cluster - a\nCluster - b", "second cluster"),
        ("".join(f"Account - a{n}\nParent - a{n}\n" for n in range(11)), "10 levels deep"),
    ],
)
def test_a_broken_dump_is_refused_with_its_line(imported, text, error):
    with pytest.raises(InvalidInput, match=error):
        imported(text)


def test_a_slurm_conf_is_no_dump():
    assert is_dump(TUX)
    assert not is_dump(TUX.with_name("site") / "slurm.conf")


maxima = st.sampled_from([None, None, 1, 2, 3])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(maxima, st.lists(st.tuples(st.integers(0, 9), maxima, maxima), max_size=5))
def test_each_user_keeps_the_limit_that_was_nearest_in_slurm(imported, top, accounts):
    def setting(value):
        return "" if value is None else f":MaxJobs={value}"

    lines, nearest, expected = [f"Cluster - c{setting(top)}"], {"root": top}, {}
    for number, (parent, own, users) in enumerate(accounts):
        name, parent = f"a{number}", [*nearest][parent % len(nearest)]
        lines += f"Parent - {parent}", f"Account - {name}{setting(own)}"
        lines += f"Parent - {name}", f"User - u{number}{setting(users)}"
        nearest[name] = own or nearest[parent]
        expected[name, f"u{number}"] = users or nearest[name]
    tree = imported("\n".join(lines)).accounts
    for (name, user), most in expected.items():
        found = []
        while name:
            limits, name = tree[name]["member_limits"], tree[name]["parent"]
            found += (limits[who]["max_running"] for who in ("*", user) if who in limits)
        assert min(found, default=None) == most
