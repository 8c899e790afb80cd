"""The pages and their forms, over plain HTTP."""

import asyncio
import gzip
import json
import re
import time
from types import SimpleNamespace

import pytest

from ccs import AsyncClient, State
from ccs.web import plan_feed
from tests.harness import wait_for

MARKUP = "<img src=x onerror=alert(1)>\"'"


@pytest.fixture(scope="module")
def client(site):
    return site.island.client()


def listed(reply):
    return [int(id) for id in re.findall(r'<td><a href="/requests/(\d+)">', reply.text)]


def test_names_and_output_stay_text(site, client):
    id = site.post("/requests", command=r"printf '<b>é\377'", name=MARKUP, time="1m").json()["go"]
    client.wait(id.rpartition("/")[2])
    client.drain("n4", MARKUP)
    pages = [site.get(id), site.get("/requests", show="all", name=MARKUP), site.get("/nodes")]
    client.resume("n4")
    for reply in [*pages, site.post("/requests/offers", time=MARKUP)]:
        assert "&lt;img src=x" in reply.text
        assert "<img src=x" not in reply.text
    output = site.get(f"{id}/output")
    assert (output.text, output.headers.get_content_type()) == ("<b>é\ufffd", "text/plain")
    assert site.get(f"{id}/output.txt").body == b"<b>\xc3\xa9\xff"


def test_of_a_long_output_a_page_reads_only_the_end(site, client):
    job = client.wait(client.submit(["seq", "1500000"], time="5m", chdir=site.island.workdir))
    reply = site.get(f"/requests/{job.id}/output")
    whole = (site.island.workdir / f"ccs-{job.id}.out").read_bytes()
    assert (int(reply.headers["x-ccs-offset"]), reply.headers["x-ccs-more"]) == (
        len(whole),
        "never",
    )
    assert len(reply.body) >= 200_000
    assert whole.endswith(reply.body)


def test_a_list_is_filtered_and_paged_from_the_newest(site, client):
    first = client.submit(["true"], name="Sweep.é", array="1-130", hold=True).id
    client.submit(["true"], name="sweepxé", hold=True, label={"name": "sweep.é"})
    newest = site.get("/requests", name="eep.é")
    labels = re.findall(r'<td><a href="/requests/\d+_(\d+)">', newest.text)
    assert labels == [str(index) for index in range(130, 30, -1)]
    older = re.search(r'href="([^"]+)">Older', newest.text)[1].replace("&amp;", "&")
    assert site.get(older).text.count(f'<td><a href="/requests/{first}_') == 30
    assert len(listed(site.get("/requests", name="SWEEPX"))) == 1
    for query in ({"name": "u00e9"}, {"user": "no-one"}, {"show": "running", "name": "sweep"}):
        assert "No request matches" in site.get("/requests", **query).text
    client.withdraw(*client.list())


def test_a_refusal_brings_offers_that_can_be_booked(site, client):
    taken = client.reserve(nodes=4, time="1h", at="+2d")
    asked = {"kind": "reservation", "nodes": 2, "time": "30m", "at": taken.start.isoformat()}
    assert "cannot be had as asked" in site.post("/requests/offers", **asked).text
    refusal = site.post("/requests", **asked)
    assert refusal.status == 409
    offer = json.loads(re.search(r"data-fill='(.*?)'", refusal.text)[1])
    assert "cannot be had" not in site.post("/requests/offers", **asked | offer).text
    booked = client.get(site.post("/requests", **asked | offer).json()["go"].rpartition("/")[2])
    assert (booked.state, booked.node_count) == (State.PLANNED, 2)
    client.withdraw(taken, booked)


def test_the_plan_is_sent_only_when_it_has_changed(site, client):
    reservation = client.reserve(on="n[2-3]", time="1h", at="+3d")

    def bars():
        picture = json.loads(gzip.decompress(site.get("/plan.json").body))
        return [bar for bar in picture["bars"] if bar["ref"] == reservation.ref]

    def is_unchanged():
        headers = site.credentials | {"If-None-Match": site.get("/plan.json").headers["etag"]}
        return site.send("GET", "/plan.json", headers=headers).status == 204

    (bar,) = wait_for(bars, 120)
    assert (bar["style"], bar["bands"], bar["end"] - bar["start"]) == ("fixed", [1, 3], 3600)
    wait_for(is_unchanged)
    client.cancel(reservation)


def test_the_plan_has_as_many_bars_as_are_asked_for(client):
    array = client.submit(["true"], array="1-5", not_before="+5d", time="1m")
    plan = client.plan(most_bars=3)
    assert (len(plan.bars), plan.omitted >= 2, plan.complete_until is None) == (3, True, False)
    client.cancel(array)


@pytest.mark.parametrize(
    ("path", "fields", "complaint"),
    [
        ("/requests", {"command": " "}, "A job needs a command"),
        ("/requests", {"command": "true", "mem": "lots"}, "Memory: "),
        ("/requests/offers", {"time": "90"}, "Time: "),
        ("/requests", {"command": "true", "nodes": "99"}, "not 99"),
        ("/requests/999999/cancel", {}, "999999"),
        ("/requests/1/close", {}, "no such page"),
        ("/nodes/drain", {"nodes": "n9", "reason": "fan"}, "n9"),
        ("/nodes/maintain", {"time": "1h", "force": "on"}, "with a start"),
        ("/campaigns", {"command": "cat"}, "Choose a file"),
        ("/campaigns", {"command": "cat", "source": "path", "path": "gone.txt"}, "gone.txt"),
        ("/campaigns", {"command": "cat", "chdir": "gone"}, "Cannot make a folder"),
        ("/campaigns/1/priority", {"priority": "high"}, "whole number"),
    ],
)
def test_bad_input_is_explained_and_leaves_nothing(site, path, fields, complaint):
    reply = site.post(path, **fields)
    assert 400 <= reply.status < 500
    assert complaint in reply.text
    assert not list(site.island.workdir.glob("cat-*"))


@pytest.mark.parametrize(
    "path", ["/requests/x", "/requests?before=x", "/plan.json?until=x", f"/campaigns/{10**30}"]
)
def test_a_bad_address_gets_a_page(site, path):
    reply = site.get(path)
    assert (reply.status, "Back to the plan" in reply.text) == (400, True)


def test_any_number_of_watchers_take_a_twentieth_of_the_planners_time(site, monkeypatch):
    clock = SimpleNamespace(now=0, questions=0)
    monkeypatch.setattr(
        plan_feed, "time", SimpleNamespace(monotonic=lambda: clock.now, time=time.time)
    )

    class Slow(AsyncClient):
        async def plan(self, *args, **options):
            clock.now, clock.questions = clock.now + 1, clock.questions + 1
            return await super().plan(*args, **options)

    async def watch():
        async with Slow(home=site.island.home.path) as client:
            watched = plan_feed.PlanFeed(client)
            while clock.now < 100:
                await asyncio.gather(*(watched.snapshot(0) for _ in range(10)))
                clock.now += 1
            assert clock.questions == 5
            watched.outdate()
            await watched.snapshot(0)
            assert clock.questions == 6

    asyncio.run(watch())


def test_nodes_have_the_states_of_the_command_line(site, client):
    def states(chosen):
        return re.findall(r'class="state (\w+)', site.get("/nodes", state=chosen).text)

    job = client.wait(client.submit(["sleep", "60"], on="n1", time="1m"), start=True)
    wait_for(lambda: states("busy") == ["full"])
    client.drain("n1", "a fan")
    wait_for(lambda: states("drained") == ["draining"])
    client.resume("n1")
    client.wait(client.cancel(job))
