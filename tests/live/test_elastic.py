"""Requests whose size or length is not fixed, on four local nodes that run real processes."""

import sys
import time
from datetime import timedelta

import pytest

from ccs import Refused, State
from tests.harness import FOUR_NODES, wait_for
from tests.live.jobs import SAY_TIME, SLEEP, happenings, lines, real_start, shell, until_told

pytestmark = pytest.mark.slow

# Sums 100 squares, one a step. It gets no further than 60 until the file `open` is there.
CHECKPOINTING = """
import pathlib, signal, sys, time
saved = pathlib.Path("checkpoint")
step, total = map(int, saved.read_text().split()) if saved.exists() else (0, 0)
warnings = []
signal.signal(signal.SIGUSR1, lambda *_: warnings.append(1))
print("from", step, flush=True)
while step < 100:
    if warnings:
        saved.write_text(f"{step} {total}")
        sys.exit(75)
    if step < 60 or pathlib.Path("open").exists():
        step, total = step + 1, total + step**2
    time.sleep(0.001)
print("total", total)
"""


@pytest.fixture(scope="module")
def shared_island(start_module_island):
    return start_module_island(FOUR_NODES)


def test_a_diffuse_job_takes_what_is_free_and_is_told(client):
    client.submit(SLEEP, nodes=1, time="1h")
    job = shell(client, "echo $CCS_TASKS $CCS_TIME_LIMIT; cat $CCS_NODEFILE", nodes="1-4", work=600)
    done = client.wait(job, timeout=30)
    assert (done.node_count, done.time_limit) == (3, timedelta(seconds=200))
    assert lines(client, job) == ["3 200", *done.nodes]


def test_a_diffuse_job_takes_the_longest_time_that_fits(client):
    reservation = client.reserve(nodes=4, time="1h", at="+30m")
    job = client.submit(SLEEP, nodes=4, time="10m..2h")
    assert job.state is State.RUNNING
    assert job.end + timedelta(seconds=2) == reservation.start


def test_offers_trade_size_for_time_and_show_the_starts_that_can_be_had(client):
    first = client.reserve(nodes=3, time="1h")
    second = client.reserve(nodes=4, time="1h", at=first.end + timedelta(hours=2))
    full, *others = client.offers(nodes=2, time="30m")
    assert (full.start, full.node_count) == (first.end, 2)
    assert [offer.node_count for offer in others] == [1]

    last = second.end + timedelta(hours=1)
    intervals = client.offers(nodes=2, time="30m", between=(first.start + timedelta(0, 600), last))
    assert [(offer.start, offer.latest_start) for offer in intervals] == [
        (first.end, second.start - timedelta(minutes=30)),
        (second.end, last),
    ]


def test_a_tentative_job_runs_only_once_it_is_confirmed(client):
    job = client.submit(SAY_TIME, nodes=4, time="1m", tentative="10m")
    assert (job.state, job.nodes) == (State.TENTATIVE, ())
    assert [bar.firmness for bar in client.plan().bars] == ["tentative"]
    confirmed = time.time()
    client.confirm(job)
    assert real_start(client, job) > confirmed


def test_a_tentative_hold_lapses_across_a_restart(shared_island, client):
    brief = client.reserve(nodes=2, time="1h", at="+1h", tentative="3s")
    patient = client.reserve(nodes=2, time="1h", at=brief.start, tentative="10m")
    shared_island.ccs("restart")
    lapsed = client.wait(brief, timeout=30)
    assert (lapsed.state, lapsed.end >= brief.lapses) == (State.CANCELLED, True)
    assert client.get(patient).lapses == patient.lapses
    assert client.confirm(patient).state is State.PLANNED
    assert client.reserve(nodes=2, time="1h", at=brief.start).start == brief.start


def test_an_extension_stops_at_a_promise_and_plan_listing_and_kill_timer_agree(client):
    script = "trap 'date +%s.%N; exit' TERM; date +%s.%N; sleep 600 & wait"
    job = shell(client, script, nodes=4, time="2s")
    promised = client.reserve(nodes=4, time="1m", at=job.end + timedelta(seconds=3))
    with pytest.raises(Refused) as refusal:
        client.extend(job, "30m")
    most = refusal.value.offers[0].end
    assert most == job.end + timedelta(seconds=1)

    assert client.extend(job, most - job.end).end == most
    assert [bar.end for bar in client.plan().bars] == [most, promised.end]
    assert client.list(job)[0].time_limit == timedelta(seconds=3)
    assert client.wait(job, timeout=30).state is State.TIMEOUT
    began, terminated = map(float, lines(client, job))
    assert terminated - began == pytest.approx(3, abs=0.4)
    assert client.get(promised).start == promised.start


def test_a_job_extends_by_itself_as_often_as_it_asked_and_is_then_warned(client):
    script = "trap 'echo warned; exit 0' USR1; sleep 600 & wait"
    job = shell(client, script, time="2s", extend="1s", extensions=1, signal="USR1@1s")
    done = client.wait(job, timeout=30)
    assert (done.state, done.extended, done.time_limit.seconds) == (State.COMPLETED, 1, 3)
    assert [it.cause for it in client.history(job) if it.what == "extended"] == ["automatic"]
    assert "warned" in lines(client, job)


def test_a_restartable_job_checkpoints_in_a_gap_and_goes_on_after_it(client, tmp_path):
    reservation = client.reserve(nodes=4, time="1h", at="+6s")
    command = [sys.executable, "-c", CHECKPOINTING]
    job = client.submit(command, nodes=4, time="1h", restartable=True, min_slice="2s")
    wait_for(lambda: "requeued" in happenings(client, job))
    between = client.get(job)
    assert (between.state, between.start) == (State.PLANNED, reservation.end)
    assert lines(client, job) == ["from 0"]

    (tmp_path / "open").touch()
    client.cancel(reservation)
    done = client.wait(job, timeout=30)
    assert (done.state, done.attempt) == (State.COMPLETED, 2)
    assert lines(client, job) == ["from 0", "from 60", f"total {sum(n * n for n in range(100))}"]


def test_a_stubborn_background_job_is_gone_before_a_reservation_and_comes_back(client, tmp_path):
    at = int(time.time()) + 4
    script = "trap '' TERM; while :; do date +%s.%N >> alive$CCS_ATTEMPT; sleep 0.05; done"
    thief = shell(client, script, nodes=4, time="1h", background=True)
    assert [bar.firmness for bar in client.plan().bars] == ["background"]
    reservation = client.reserve(nodes=4, time="1m", at=at)
    owner = client.submit(SAY_TIME, nodes=4, time="10s", inside=reservation)

    assert 0 <= real_start(client, owner) - at < 1
    assert at - 3 < float((tmp_path / "alive1").read_text().split()[-1]) < at
    assert not client.get(thief).state.is_final
    client.cancel(reservation)
    wait_for((tmp_path / "alive2").exists)


def test_a_background_job_makes_way_at_once_for_a_job_that_nobody_foresaw(client):
    thief = shell(client, "echo in; exec sleep 600", nodes=4, time="1h", background=True)
    lines(client, thief)
    submitted = time.time()
    assert real_start(client, client.submit(SAY_TIME, nodes=1, time="1m")) - submitted < 2
    assert lines(client, thief, 2) == ["in", "in"]


def test_a_job_gives_nodes_back_gets_more_and_hears_of_both(client, tmp_path):
    script = "say() { echo $(cat $CCS_NODEFILE); }; trap say USR2; say; sleep 600 & "
    job = shell(client, script + "while :; do wait; done", nodes=4, time="1h", resize_signal="USR2")
    waiting = until_told(client, "go", nodes=2, time="1m")
    lines(client, job)
    smaller = client.resize(job, 2)
    assert client.get(waiting).state is State.RUNNING
    with pytest.raises(Refused):
        client.resize(job, 3)

    lines(client, job, 2)
    (tmp_path / "go").touch()
    client.wait(waiting, timeout=30)
    other = client.resize(job, replace=smaller.nodes[1])
    assert other.nodes[0] == job.nodes[0]
    assert other.nodes[1] not in smaller.nodes
    assert lines(client, job, 3) == [" ".join(each.nodes) for each in (job, smaller, other)]


def test_a_reservation_that_stands_unused_is_released(client):
    reservation = client.reserve(nodes=4, time="1h", release_idle="1s")
    assert client.wait(client.submit(["true"], time="1m"), timeout=30).state is State.COMPLETED
    assert client.get(reservation).state.is_final
