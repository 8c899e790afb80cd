"""Random graphs and histories, against a model that works out each step whole, behind a barrier."""

import os
import random
from collections import Counter, defaultdict

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from ccs.model.errors import InvalidInput
from ccs.rpc.v1 import campaign_pb2 as pb
from ccs.store.database import Database
from tests.campaigns.rig import Rig, file, items, step
from tests.store.conftest import home, new_home, postgres, url  # noqa: F401

STATES = ("waiting", "free", "running", "done", "failed")


@st.composite
def graphs(draw):
    steps = []
    for place in range(draw(st.integers(1, 5))):
        kind = (
            draw(st.sampled_from(["each", "split", "gather", "gather", "first"])) if place else ""
        )
        more = {"command": draw(st.sampled_from([["true"], ["true", "{outdir}"]])), "retries": 1000}
        earlier = st.integers(0, max(0, place - 1))
        if kind == "gather":
            more["after"] = sorted(draw(st.sets(earlier, min_size=1, max_size=2)))
            more["gather_by"] = draw(st.sampled_from(["", "item", "colour", "file"]))
        elif kind in ("each", "split"):
            more["after"] = [draw(earlier)]
            more["split"] = pb.Split(count=1) if kind == "split" else None
        steps.append(step(f"s{place}", **more))
    return steps


def first_tasks(steps):
    return [
        pb.TaskSpec(
            step=at, name=b"t%d" % n, values={"item": b"%d" % n, "colour": b"c%d" % (n % 2)}
        )
        for at, each in enumerate(steps)
        for n in range(0 if each.after else 3)
    ]


def made_by(steps, place, name):
    """The names of what a task hands on, and into how many pieces each falls. Either may be 0."""
    luck = sum(name) + place
    files = [b"x", b"y"][: luck % 3] if b"{outdir}" in steps[place].command else [b""]
    return [(each, (luck + len(each)) % 3) for each in files]


def model(steps):
    """For each step, its tasks as (name, values, inputs)."""
    tasks = []
    for place, each in enumerate(steps):
        own = [(it.name, dict(it.values), []) for it in first_tasks(steps) if it.step == place]
        groups = defaultdict(list)
        for parent in each.after:
            for name, values, _ in tasks[parent]:
                for made, pieces in made_by(steps, parent, name):
                    inputs = [b"%d/%s/%s" % (parent, name, made)]
                    new = (name + b"/" + made, values | {"file": made}) if made else (name, values)
                    if each.HasField("gather_by"):
                        groups[new[1].get(each.gather_by, b"")].append((new[1], *inputs))
                    elif each.HasField("split"):
                        own += [
                            (b"%s.%04d" % (new[0], n + 1), new[1], inputs) for n in range(pieces)
                        ]
                    else:
                        own.append((*new, inputs))
        for key, parts in groups.items():
            values = dict(set.intersection(*(set(values.items()) for values, _ in parts)))
            name, more = (key or b"%", {"key": key}) if each.gather_by else (b"all", {})
            own.append((name, values | more, sorted(input for _, input in parts)))
        tasks.append(own)
    return tasks


def succeed(pilot, steps, number):
    task, outputs = pilot.held[number].spec, []
    for made, pieces in made_by(steps, task.step, task.name):
        outputs.append(pb.Output(name=made, file=file(b"%d/%s/%s" % (task.step, task.name, made))))
        for place in range(len(steps)):
            outputs[-1].pieces[place].pieces.extend(pb.File(offset=n) for n in range(pieces))
    pilot.report(number, outputs=outputs)


def check_counts(rig):
    stored = Counter((task.spec.step, STATES[task.state - 1]) for task in rig.tasks())
    for place, progress in enumerate(rig.campaign.steps):
        assert [getattr(progress, it) for it in STATES[1:]] == [
            stored[place, it] for it in STATES[1:]
        ]


@pytest.fixture
def database(home, url):  # noqa: F811
    if url and not os.environ.get("CI"):
        pytest.skip("slow: set CI=1")
    database = Database.for_writing(home, "campaigns")
    yield database
    database.close()


@settings(
    max_examples=25,
    deadline=None,
    derandomize=True,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
@given(steps=graphs(), luck=st.randoms(use_true_random=True))
def test_any_history_makes_just_the_tasks_of_the_model_and_does_each_once(database, steps, luck):
    rig = Rig(database)
    rig.start(steps, first_tasks(steps))
    pilots = [rig.pilot(f"n{number}", cpus=3, seconds=10**6) for number in range(2)]
    for _ in range(5000):
        if rig.state == "done":
            break
        pilot, event = luck.choice(pilots), luck.random()
        if event < 0.05:
            rig.restart()
        elif event < 0.1:
            pilot.repeat()
        elif event < 0.15:
            rig.pass_time(0)  # After a restart, leases run from here.
            rig.pass_time(61)
            late, pilots = pilots, [rig.pilot(each.node, cpus=3, seconds=10**6) for each in pilots]
            pilots[0].lease()
            for each in late:
                each.report()
        elif event < 0.25 and pilot.held:
            pilot.report(luck.choice(list(pilot.held)), ending=luck.choice(["FAILED", "RETURNED"]))
        elif event < 0.75 and pilot.held:
            succeed(pilot, steps, luck.choice(list(pilot.held)))
        else:
            pilot.lease()
        if event > 0.9:
            check_counts(rig)

    assert rig.state == "done"
    assert not any(progress.waiting for progress in rig.campaign.steps)
    found = [[] for _ in steps]
    for task in rig.tasks():
        assert [each.ending for each in task.history.tries].count(pb.ENDING_DONE) == 1
        inputs = sorted(each.url for each in task.spec.inputs)
        found[task.spec.step].append((task.spec.name, dict(task.spec.values), inputs))
    assert [sorted(each) for each in found] == [sorted(each) for each in model(steps)]


def test_one_key_is_gathered_while_another_is_still_two_steps_behind(database):
    steps = [step("a"), step("b", [0]), step("sum", [1], gather_by="colour")]
    rig = Rig(database)
    rig.start(steps, first_tasks(steps))
    pilot = rig.pilot(cpus=3)
    assert pilot.lease() == ["t0", "t1", "t2"]
    pilot.report(1, 3)
    assert pilot.lease() == ["t0", "t2"]
    pilot.report(4)
    assert pilot.lease() == []
    pilot.report(5)
    assert pilot.lease() == ["c0"]
    assert 2 in pilot.held


def test_a_key_too_long_for_an_index_is_refused_on_any_database(database):
    steps = [step("a"), step("sum", [0], gather_by="colour")]
    noise = random.Random(1).randbytes  # PostgreSQL would compress anything else.
    Rig(database).start(steps, items(1, colour=noise(2000)))
    with pytest.raises(InvalidInput, match="at most 2,000 bytes"):
        Rig(database).start(steps, items(1, colour=noise(3000)))
