"""The site's scripts on a real island: what they cost the plan, and what their failures do."""

import time

import pytest

from ccs.config.file import read_island
from ccs.model.errors import InvalidInput
from tests.harness import FOUR_NODES, wait_for

# Each notes when it has ended.
HOOK = 'cd {work}; . ./{name}.sh; echo "{name}-$CCS_JOB_ID $(date +%s.%N)" >>diary'


def island_with(start_island, nodes, seconds, **hooks):
    island = start_island(up=False)
    config = FOUR_NODES.replace("n[1-4]", nodes) + "[scripts]\nhealth_check_interval = '1s'\n"
    for name, text in hooks.items():
        (island.workdir / f"{name}.sh").write_text(text)
        (island.config.parent / name).write_text(HOOK.format(work=island.workdir, name=name))
        config += f"{name} = '{name}'\n{name}_time = '{seconds}s'\n"
    (island.workdir / "diary").touch()
    island.up(config)
    return island


def submit(island, shell, **options):
    note = 'echo "job-$CCS_JOB_ID $(date +%s.%N)" >>diary'
    command = ["sh", "-c", f"{note}; {shell}"]
    return island.client().submit(command, chdir=island.workdir, **{"nodes": 1, **options})


def diary(island):
    lines = map(str.split, (island.workdir / "diary").read_text().splitlines())
    return {step: float(when) for step, when in lines}


@pytest.mark.slow
def test_a_promise_behind_a_job_that_runs_into_its_limit_allows_for_prolog_and_epilog(start_island):
    island = island_with(start_island, "n1", 10, prolog="sleep 2", epilog="sleep 2")
    client = island.client()
    first = submit(island, "trap '' TERM; sleep 600", time="1s")
    second = submit(island, "true", time="1s", guarantee=True)
    promised = second.promised_start - client.get(first).start
    assert promised.total_seconds() == 10 + 1 + 1 + 1 + 10
    assert (client.wait(first).state, client.wait(second).state) == ("timeout", "completed")
    assert list(diary(island)) == ["prolog-1", "job-1", "epilog-1", "prolog-2", "job-2", "epilog-2"]
    assert int(diary(island)["epilog-1"]) <= client.get(second).start.timestamp()
    assert client.get(second).start <= second.promised_start


@pytest.mark.slow
def test_a_node_in_its_epilog_is_not_handed_on_by_managers_that_restart(start_island):
    epilog = "touch cleaning; until [ -e clean ]; do sleep 0.02; done"
    island = island_with(start_island, "n1", 300, epilog=epilog)
    client = island.client()
    first, second = submit(island, "exit 3"), submit(island, "true")
    wait_for((island.workdir / "cleaning").exists)
    island.ccs("restart")
    time.sleep(1)  # Room for a mistake.
    assert (client.get(first).state, client.get(second).state) == ("running", "planned")
    (island.workdir / "clean").touch()
    assert (client.wait(first).exit_code, client.wait(second).state) == (3, "completed")
    assert list(diary(island)) == ["job-1", "epilog-1", "job-2", "epilog-2"]


@pytest.mark.slow
def test_failing_scripts_drain_their_node_and_the_job_runs_elsewhere(start_island):
    prolog = "[ $CCS_NODE = n2 ] || { echo no /scratch; exit 1; }"
    health_check = "[ ! -e sick-$CCS_NODE ] || exit 2"
    island = island_with(start_island, "n[1-2]", 60, prolog=prolog, health_check=health_check)
    client = island.client()
    job = client.wait(submit(island, "true"))
    assert (job.state, list(job.nodes)) == ("completed", ["n2"])

    def reasons():
        return [node.reason for node in client.nodes()]

    (island.workdir / "sick-n2").touch()
    drained = "the prolog exited with 1: no /scratch"
    wait_for(lambda: reasons() == [drained, "the health check exited with 2"])
    (island.workdir / "sick-n2").unlink()
    wait_for(lambda: reasons() == [drained, None])


def test_a_program_is_refused_as_a_script(tmp_path):
    (tmp_path / "island.toml").write_text(FOUR_NODES + "[scripts]\nprolog = '/bin/true'")
    with pytest.raises(InvalidInput, match="prolog: /bin/true: It is not plain text"):
        read_island(tmp_path / "island.toml")
