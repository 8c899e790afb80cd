"""The plan's promises, on four local nodes that run real processes."""

import time
from datetime import timedelta

import pytest

from ccs import Refused, State
from tests.harness import FOUR_NODES
from tests.live.jobs import SAY_TIME, real_start, until_told

PLAIN = FOUR_NODES.replace("guaranteed_per_user = 16", "guaranteed_per_user = 0")


@pytest.fixture(scope="module")
def shared_island(start_module_island):
    return start_module_island(PLAIN)


def test_a_short_job_backfills(client):
    client.submit(["sleep", "600"], nodes=3, time="10m")
    wide = client.submit(["true"], nodes=4, time="10m")
    long = client.submit(["true"], nodes=1, time="20m")
    short = client.submit(["true"], nodes=1, time="5m")
    assert client.wait(short, timeout=30).state is State.COMPLETED
    assert (client.get(wide).start, client.get(long).state) == (wide.start, State.PLANNED)


def test_an_early_finish_pulls_the_next_start_forward_at_once(client, tmp_path):
    until_told(client, "go", nodes=4, time="1h")
    second = client.submit(SAY_TIME, nodes=4, time="1m")
    assert second.start.timestamp() > time.time() + 3500
    (tmp_path / "go").touch()
    told = time.time()
    assert real_start(client, second) - told < 2


def test_a_fixed_reservation_starts_on_time_and_pushes_ordinary_jobs_back(client):
    at = int(time.time()) + 4
    ordinary = client.submit(["true"], nodes=4, time="1m", not_before=at - 1)
    reservation = client.reserve(nodes=2, time="1m", at=at)
    assert client.get(ordinary).start == reservation.end
    assert client.why(ordinary).moved_by == (reservation.id,)

    inside = client.submit(SAY_TIME, nodes=2, time="10s", inside=reservation)
    assert 0 <= real_start(client, inside) - at < 1
    client.cancel(reservation)
    assert client.wait(ordinary, timeout=30).state is State.COMPLETED


def test_a_promise_holds_behind_a_job_that_ignores_sigterm(client):
    stubborn = client.submit(["sh", "-c", "trap '' TERM; sleep 600"], nodes=4, time="2s")
    promised = client.submit(SAY_TIME, nodes=4, time="1m", guarantee=True)
    assert promised.promised_start == stubborn.start + timedelta(seconds=4)
    assert real_start(client, promised) < promised.promised_start.timestamp() + 1
    assert client.get(promised).start <= promised.promised_start
    assert (client.get(stubborn).state, client.get(stubborn).exit_code) == (State.TIMEOUT, 137)


def test_the_machine_manager_finds_what_counts_cannot_see(client):
    reservation = client.reserve(on="n2", time="10m")
    job = client.submit(["sh", "-c", "echo $CCS_NODE"], on="n2", time="1m")
    assert job.start == reservation.end
    with pytest.raises(Refused, match="n2 is taken") as refusal:
        client.reserve(on="n2", time="1m", at="+5m")
    assert refusal.value.offers[0].start == reservation.end
    client.cancel(reservation)
    assert b"".join(client.output(job, follow=True)) == b"n2\n"


def test_every_one_of_5000_waiting_jobs_shows_a_start(client):
    client.submit(["sleep", "600"], nodes=4, time="10m")
    array = client.submit(["true"], array=range(5000), nodes=4, time="8s")
    starts = [record.start for record in client.list(array)]
    assert starts == [array.start + timedelta(seconds=10 * n) for n in range(5000)]
    client.cancel(array)
