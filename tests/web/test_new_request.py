"""Chromium fills in each field of the form for a new request."""

from datetime import UTC, datetime, timedelta

import pytest

from tests.harness import wait_for
from tests.web.site import Site

pytestmark = [pytest.mark.slow, pytest.mark.timeout(400)]

HOUR = timedelta(hours=1)
ISLAND = """\
[licences]
matlab = 2

[[partitions]]
name = "small"

[[partitions]]
name = "large"

[[nodes]]
names = "s1"
partition = "small"
cpus = 1
memory = "1G"
agent = "local"

[[nodes]]
names = "n[1-2]"
partition = "large"
cpus = 8
memory = "16G"
gpus = [{model = "a100", count = 2}]
features = ["fast"]
resources = { scratch = 100 }
agent = "local"
"""


@pytest.fixture(scope="module")
def site(start_module_island):
    island = start_module_island(ISLAND)
    island.env["XDG_CACHE_HOME"] = str(island.workdir / "cache")
    site = Site(island)
    yield site
    site.stop()


@pytest.fixture
def client(site):
    client = site.island.client()
    yield client
    client.withdraw(*client.list())
    wait_for(lambda: not client.list())


@pytest.fixture
def book(site, client, visit):
    """Fills in the form, takes the offer that has the text `choose`, and returns the record."""
    page = visit(site)

    def book(choose=None, kind="Job", **fields):
        page.goto("/requests/new")
        page.get_by_text(kind, exact=True).click()
        page.get_by_text("More", exact=True).click()
        if kind == "Job":
            fields.setdefault("command", "sleep 900")
        for name, value in fields.items():
            field = page.locator(f"[name={name}]")
            if value is True:
                field.check()
            elif name == "partition":
                field.select_option(value)
            else:
                field.fill(str(value))
        if choose:
            page.locator(".choices button", has_text=choose).first.click()
        page.get_by_role("button", name="Put it into the plan").click()
        page.wait_for_url(lambda url: url.rpartition("/")[2].isdecimal())
        return client.get(page.url.rpartition("/")[2])

    return book


def is_in(moment, length):
    return abs(moment - datetime.now(UTC) - length) < timedelta(minutes=7)


def test_each_field_reaches_the_request(site, client, book):
    (site.island.workdir / "sub").mkdir()
    sizes = {"nodes": 2, "tasks": 4, "cpus": 2, "mem": "3G", "gpus": "a100:2", "partition": "large"}
    counts = {"licence": "matlab:2", "resource": "scratch:60"}
    job = book(name="all", chdir="sub", time="2h", feature="fast", **counts, **sizes)
    assert (job.node_count, job.tasks, job.cpus, job.memory_mib, job.gpus) == (2, 4, 8, 6144, 2)
    assert (job.name, job.time_limit, job.partition) == ("all", 2 * HOUR, "large")
    assert (job.features, job.licences) == (("fast",), {"matlab": 2})
    assert job.resources == {"scratch": 60}
    assert "of 100 scratch" in site.get("/nodes").text
    assert client.story(job).directory == site.island.workdir / "sub"

    later = book(time="1h", on="n2", exclusive=True, guarantee=True, not_before="+3h", after=job.id)
    assert (later.on, later.exclusive, later.after) == (("n2",), True, (job.id,))
    assert is_in(later.promised_start, 3 * HOUR)

    room = book(kind="Reservation", time="2h", at="+9h", on="n1", tentative="20m")
    assert (room.kind, room.state, is_in(room.at, 9 * HOUR)) == ("reservation", "tentative", True)
    client.confirm(room)
    array = book(time="5m", inside=room.id, array="1-3%1")
    assert (array.inside, sum(array.elements.values())) == (room.id, 3)
    assert book(background=True).background


def test_a_deadline_is_agreed_or_a_later_one_is_offered(client, book):
    assert is_in(book(time="1h", deadline="+3h", on="n1").deadline, 3 * HOUR)
    client.reserve(on="s1", time="4h")
    job = book("with a deadline", time="1h", deadline="+2h", on="s1")
    assert is_in(job.deadline, 5 * HOUR)


def test_what_is_left_blank_does_not_beat_a_script(site, client, book):
    job = book(command="#!/bin/sh\n#SBATCH -t 300 -G1 -D /tmp -o /dev/null\nsleep 900")
    assert (job.time_limit, job.gpus, str(client.story(job).directory)) == (5 * HOUR, 1, "/tmp")
    assert book().open_ended
