"""A directory holds the results of one campaign, and none is ever deleted."""

import pytest

from ccs.model.errors import Refused
from tests.campaigns.jobs import AWAIT, results

pytestmark = pytest.mark.slow


def start(island, command, out="results", resume=False, **step):
    description = {"out": out, "resume": resume, "retries": 0}
    description["steps"] = [{"name": "s", "command": command} | step]
    return island.client().campaigns.create(description, directory=island.workdir)


def run(island, command, **keys):
    return island.client().campaigns.wait(start(island, command, **keys))


def test_the_same_line_runs_everything_again(island):
    (island.workdir / "runs.csv").write_text("data\nnumbers\n")
    line = ["map", "--csv", "runs.csv", "--wait", "--", "cat", "{data}"]
    (island.workdir / "numbers").write_text("old")
    first = island.json(*line)["id"]
    (island.workdir / "numbers").write_text("new")
    said = island.ccs(*line).stderr
    assert f"results of campaign {first} are now in {island.workdir}/results.{first}" in said
    assert results(island) == {"0000001.out": "new"}
    assert results(island, f"results.{first}") == {"0000001.out": "old"}


@pytest.mark.parametrize("protocol", ["", "local://"])
def test_earlier_results_are_set_aside_and_only_what_is_resumed_comes_back(island, protocol):
    out, campaigns = f"{protocol}{island.workdir}/results", island.client().campaigns
    first = run(island, "echo a{item}", range="1-3", out=out)
    (island.workdir / "results/README").write_text("mine")
    second = run(island, "echo b{item}", range="1-2", out=out)
    assert results(island) == {"0000001.out": "b1\n", "0000002.out": "b2\n", "README": "mine"}
    third = run(island, "echo a{item}", range="3-4", out=out, resume=True)
    assert third.tasks.skipped == 1
    assert results(island) == {"0000003.out": "a3\n", "0000004.out": "a4\n", "README": "mine"}

    assert list(results(island, f"results.{first.id}").values()) == ["a1\n", "a2\n", "a3\n"]
    assert list(results(island, f"results.{second.id}").values()) == ["b1\n", "b2\n"]
    assert campaigns.get(first).stores == (f"{out}.{first.id}",)
    assert next(campaigns.tasks(first)).outputs[0].url == f"{out}.{first.id}/0000001.out"
    assert next(campaigns.tasks(third)).outputs[0].url == f"{out}/0000003.out"


def test_a_campaign_that_was_set_aside_is_retried_in_its_new_place(island):
    campaigns = island.client().campaigns
    steps = [
        {"name": "a", "range": "1-2", "command": "[ {item} = 1 -o -e mended ] && echo {item}"},
        {"name": "b", "after": "a", "gather": True, "command": ["cat"]},
    ]
    first = campaigns.create({"retries": 0, "steps": steps}, directory=island.workdir)
    assert campaigns.wait(first).state == "failed"
    run(island, "echo other")
    (island.workdir / "mended").touch()
    assert campaigns.wait(campaigns.retry(first)).state == "done"
    assert results(island) == {"s.out": "other\n"}
    assert results(island, f"results.{first.id}")["b/all.out"] == "1\n2\n"


def test_what_cannot_be_set_aside_is_refused_and_left_as_it_is(island):
    campaigns = island.client().campaigns
    first = start(island, f"{AWAIT}; echo first")
    (island.workdir / "link").symlink_to("results")
    with pytest.raises(Refused, match=f"Campaign {first.id} has not ended"):
        start(island, "true", out="link")
    (island.workdir / "go").touch()
    campaigns.wait(first)
    with pytest.raises(Refused, match=r"needs .*/results/s.out"):
        start(island, "cat", glob="results/*.out")
    (island.workdir / "results/0000007.out").write_text("of another island")
    with pytest.raises(Refused, match=r"holds '0000007.out'"):
        start(island, "true")
    assert results(island) == {"s.out": "first\n", "0000007.out": "of another island"}
    assert campaigns.list(all=True)[-1].id == first.id


@pytest.mark.parametrize("protocol", ["", "local://"])
def test_a_directory_of_the_users_own_stays_unless_results_could_mix_with_it(island, protocol):
    out = f"{protocol}{island.workdir}/results"
    run(island, "echo first", out=out)
    (plots := island.workdir / "results/plots").mkdir()
    (plots / "loss.svg").write_text("mine")
    run(island, "echo second", out=out)
    assert results(island) == {"s.out": "second\n", "plots/loss.svg": "mine"}

    with pytest.raises(Refused, match="holds 'plots'"):
        start(island, "touch {outdir}/x", out=out)
    for of_another_island in ("deep/a.tif.out", "0000001/x"):
        (file := plots / of_another_island).parent.mkdir()
        file.touch()
        with pytest.raises(Refused, match="holds 'plots'"):
            start(island, "true", out=out)
        file.unlink()


def test_results_that_only_the_nodes_see_are_not_overwritten(island):
    campaigns = island.client().campaigns
    first = run(island, "echo first", out="there/results")
    (island.workdir / "there").rename(island.workdir / "unmounted")
    description = {"out": "there/results", "launchers": {"ccs": {}}}
    description["steps"] = [{"name": "s", "command": "true"}]
    with pytest.raises(Refused, match=f"holds results of campaign {first.id}"):
        campaigns.create(description, directory=island.workdir)
