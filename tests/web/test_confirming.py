"""The web does what was confirmed, and does it once."""

import os
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from urllib.parse import urlencode

import pytest

from ccs import State
from tests.disk import small_disk
from tests.harness import FOUR_NODES, wait_for
from tests.needs import need
from tests.web.site import Site


@pytest.fixture
def client(site):
    client = site.island.client()
    yield client
    client.withdraw(*client.list())
    wait_for(lambda: not client.list())
    client.resume("n[1-4]")


def sleeper(client, name, **options):
    options = {"time": "1h", "output": "/dev/null"} | options
    return client.submit(["sleep", "900"], name=name, **options)


def is_untouched(client, job):
    now = client.get(job)
    return (now.state, now.reason, now.time_limit) == (State.RUNNING, None, job.time_limit)


def test_a_confirmation_holds_only_for_the_values_that_were_shown(site, client):
    first, second = sleeper(client, "first", on="n1"), sleeper(client, "second", on="n2")
    form = {"on": "n1", "at": "now", "time": "2h", "force": "on"}
    tokens = site.post("/nodes/maintain", **form).tokens
    for change, loser in (({"on": "n2"}, "second"), ({"time": "3h"}, "first")):
        again = site.post("/nodes/maintain", **form | change, confirmed=tokens, seen="on")
        assert (again.status, loser in again.text) == (409, True)
    assert is_untouched(client, first)
    site.post("/nodes/maintain", **form, confirmed=tokens).json()
    assert client.wait(first).state is State.CANCELLED
    assert is_untouched(client, second)


@pytest.mark.parametrize(
    ("path", "form"),
    [
        ("/nodes/maintain", {"on": "n[1-3]", "at": "now", "time": "2h", "force": "on"}),
        ("/nodes/drain", {"nodes": "n[1-3]", "reason": "heat", "now": "on"}),
    ],
)
def test_a_new_loss_is_asked_about_and_one_that_has_gone_is_not(site, client, path, form):
    early = sleeper(client, "early", on="n1")
    question = site.post(path, **form)
    assert "early" in question.text
    late = sleeper(client, "late", on="n2")
    question = site.post(path, **form, confirmed=question.tokens)
    assert ("late" in question.text, "not what you confirmed" in question.text) == (True, True)
    assert is_untouched(client, early)
    assert is_untouched(client, late)
    client.wait(client.cancel(early))
    site.post(path, **form, confirmed=question.tokens).json()
    assert client.wait(late).state in (State.CANCELLED, State.FAILED)


def test_draining_now_says_what_is_killed_what_runs_again_and_what_waits_for_it(site, client):
    killed = sleeper(client, "<b>", on="n1")
    sleeper(client, "sturdy", on="n2", requeue=1)
    sleeper(client, "bystander", on="n3")
    sleeper(client, "heir", after=[killed.id])
    text = site.post("/nodes/drain", nodes="n[1-2]", reason="heat", now="on").text
    user = killed.user
    assert f"(&lt;b&gt;) of {user}: Runs on n1, and will be killed." in text
    assert f"(sturdy) of {user}: Runs on n2, and will have to run again." in text
    assert ("(heir)" in text, "bystander" in text) == (True, False)
    assert all(node.up for node in client.nodes())
    site.post("/nodes/drain", nodes="n4", reason="idle", now="on").json()
    site.post("/nodes/drain", nodes="n1", reason="gently").json()
    assert is_untouched(client, killed)


def test_a_forced_window_names_the_jobs_for_which_a_reservation_gets_too_short(site, client):
    reservation = client.reserve(on="n1", time="90h")
    sleeper(client, "sweep", inside=reservation, array="1-30")
    text = site.post("/nodes/maintain", on="n1", at="+90m", time="1h", force="on").text
    assert "0 running and 29 waiting will be cancelled" in text


def test_cancelling_a_reservation_names_its_jobs_and_their_dependants(site, client):
    reservation = client.reserve(nodes=1, time="3h")
    path = f"/requests/{reservation.id}/cancel"
    while_empty = site.post(path).tokens
    job = sleeper(client, "tenant", inside=reservation)
    sleeper(client, "sweep", after=[job.id], array="1-30")
    sleeper(client, "cleanup", after_any=[job.id])
    question = site.post(path, confirmed=while_empty)
    for words in ("(tenant)", "will be killed", "(sweep)", "0 running and 30 waiting"):
        assert words in question.text
    assert "cleanup" not in question.text
    assert is_untouched(client, job)
    site.post(path, confirmed=question.tokens).json()
    assert client.wait(job).state is State.CANCELLED


def test_a_yes_to_cancelling_a_waiting_job_does_not_kill_it_once_it_runs(site, client):
    job = sleeper(client, "eager", hold=True)
    tokens = site.post(f"/requests/{job.id}/cancel").tokens
    client.wait(client.release(job), start=True)
    assert "will be killed" in site.post(f"/requests/{job.id}/cancel", confirmed=tokens).text
    assert is_untouched(client, job)


def test_a_promise_is_given_up_only_when_that_is_confirmed(site, client):
    first = client.reserve(nodes=4, time="1h")
    client.reserve(nodes=4, time="5h", at=first.end + timedelta(hours=2))
    job = sleeper(client, "patient", guarantee=True)
    path = f"/requests/{job.id}"
    site.post(f"{path}/extend", by="30m").json()
    for question in (site.post(f"{path}/hold"), site.post(f"{path}/extend", by="1h")):
        assert "Gives up its promise" in question.text
    assert "would start at" in question.text
    now = client.get(job)
    assert (now.promised_start, now.time_limit) == (job.promised_start, timedelta(minutes=90))
    site.post(f"{path}/extend", by="1h", confirmed=question.tokens).json()
    assert client.get(job).start == job.start + timedelta(hours=7)


@pytest.mark.parametrize(
    ("path", "form"),
    [
        ("/nodes/maintain", {"time": "1h", "on": "n1"}),
        ("/requests", {"command": "sleep 900", "time": "1h"}),
        ("/sessions/new/terminal", {"at": "+1h"}),
    ],
)
def test_a_form_that_arrives_many_times_is_booked_once(site, client, path, form):
    def send(id, **changes):
        headers = {"Content-Type": "application/x-www-form-urlencoded", "X-CCS-Change": id}
        return site.send("POST", path, urlencode(form | changes), site.credentials | headers)

    assert send("one", time="soon").status == 400  # A refusal does not use the id up.
    with ThreadPoolExecutor(4) as threads:
        answers = [reply.json() for reply in threads.map(send, ["one"] * 4)]
    assert answers == [send("one").json()] * 4
    assert len(client.list()) == 1
    send("another").json()
    assert len(client.list()) == 2


@pytest.mark.slow
def test_cancelling_a_campaign_says_that_its_tasks_are_killed(site, client):
    step = {"name": "s", "range": "1-1", "command": "sleep 900"}
    campaign = client.campaigns.create({"steps": [step]}, directory=site.island.workdir)
    wait_for(lambda: client.campaigns.get(campaign).tasks.running, 100)
    question = site.post(f"/campaigns/{campaign.id}/cancel")
    assert "will be killed, 1 just now" in question.text
    assert client.campaigns.get(campaign).state == "running"
    site.post(f"/campaigns/{campaign.id}/cancel", confirmed=question.tokens).json()
    assert client.campaigns.get(campaign).state == "cancelled"


@pytest.mark.slow
def test_a_full_disk_that_hides_the_losses_does_not_prevent_a_cancel(start_island):
    need(os.geteuid() == 0, "root, to mount a disk")
    island = start_island(up=False)
    with small_disk(island.home.path, 32) as disk:
        island.up(FOUR_NODES)
        client, site = island.client(), Site(island)
        first, second = sleeper(client, "first"), sleeper(client, "second")
        reservation = client.reserve(nodes=1, time="1h")
        disk.fill()
        wait_for(lambda: site.post("/requests", command="true", array="1-99").status != 200, 120)
        client.cancel(first)  # From now on each cycle has something to store, and fails.
        assert "cannot name" in site.post(f"/requests/{second.id}/cancel").text
        site.confirm(f"/requests/{second.id}/cancel").json()
        assert "cannot name" in island.ccs("cancel", reservation.id).stderr
        disk.free()
        for request in (second, reservation):
            assert client.wait(request, 90).state is State.CANCELLED
        site.stop()
