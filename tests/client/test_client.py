import os
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

import ccs
from ccs import State
from tests.harness import FOUR_NODES, wait_for


@pytest.fixture(scope="module")
def island(start_module_island):
    return start_module_island(FOUR_NODES)


@pytest.fixture
def client(island, monkeypatch):
    monkeypatch.chdir(island.workdir)
    with ccs.Client(home=island.home.path) as client:
        yield client
        for id in {record.array_id or record.id for record in client.list()}:
            client.wait(client.cancel(id), 30)


def test_every_exported_name_exists():
    assert all(getattr(ccs, name) for name in ccs.__all__)


def test_a_job_runs_after_the_one_that_it_names(client):
    first = client.submit(["sh", "-c", "echo $WORD > note"], time="1m", env={"WORD": "hello"})
    second = client.submit(["cat", "note"], time=timedelta(minutes=2), nodes=2, after=[first])
    done = client.wait(second, 30)
    assert (done.state, done.name, done.after) == (State.COMPLETED, "cat", (first.id,))
    assert (done.node_count, done.time_limit) == (2, timedelta(minutes=2))
    assert abs(done.end - datetime.now(UTC)) < timedelta(seconds=30)
    assert b"".join(client.output(second)) == b"hello\n"
    assert [event.what for event in client.history(second)][-2:] == ["started", "ended"]


def test_a_refusal_has_offers_that_can_be_booked(client):
    held = client.reserve(nodes=4, time="1h", at="+1h")
    with pytest.raises(ccs.Refused) as refusal:
        client.reserve(nodes=4, time="1h", at=held.start)
    offer = next(offer for offer in refusal.value.offers if offer.start >= held.end)
    booked = client.reserve(nodes=offer.node_count, time=offer.end - offer.start, at=offer.start)
    assert (booked.start, booked.end) == (held.end, held.end + timedelta(hours=1))


def test_a_listing_is_whole_however_many_pages_it_has(client):
    array = client.submit(["true"], array="1-1100", hold=True)
    assert [record.array_index for record in client.list(array)] == list(range(1, 1101))
    assert client.get(f"{array.id}_42").ref == f"{array.id}_42"
    assert client.get(array).elements == {State.HELD: 1100}


def test_alter_changes_what_it_names_and_none_clears(client):
    job = client.submit(["true"], time="1m", nodes=2, not_before="+1h")
    altered = client.alter(job, time="2m")
    assert (altered.time_limit.seconds, altered.node_count, altered.start) == (120, 2, job.start)
    with pytest.raises(TimeoutError):
        client.wait(job, 0.1)
    assert client.wait(client.alter(job, not_before=None), 30).state is State.COMPLETED


def test_a_key_makes_one_request(client):
    first, second = (client.submit(["true"], hold=True, key="once") for _ in range(2))
    assert (second.id, first.repeated, second.repeated) == (first.id, False, True)


def test_calls_and_streams_carry_on_across_a_restart(island, client):
    events = client.events(timeout=60)
    job = client.submit(["sh", "-c", "echo one; cat"], time="1m", attached=True)
    output = client.output(job, follow=True)
    assert next(output) == b"one\n"
    with ThreadPoolExecutor() as threads:
        waiting = threads.submit(client.wait, job, 60)
        os.kill(island.pids()["access"], signal.SIGKILL)
        client.write_input(job, [b"two\n" * 50_000])
        assert b"".join(output) == b"two\n" * 50_000
        assert waiting.result().state is State.COMPLETED
    history = client.history(job)
    assert [next(events) for _ in history] == history


@pytest.mark.parametrize(
    ("call", "error", "cause"),
    [
        (lambda client: client.submit("sleep 5"), ccs.InvalidInput, "as a list"),
        (lambda client: client.submit(["true"], time="90"), ccs.InvalidInput, "ambiguous"),
        (lambda client: client.submit(["true"], walltime="1h"), TypeError, "no option 'walltime'"),
        (lambda client: client.submit(["true"], nodes=5), ccs.Refused, "4"),
        (lambda client: client.get(10**9), ccs.NotFound, "1000000000"),
    ],
)
def test_a_mistake_is_named(client, call, error, cause):
    with pytest.raises(error, match=cause):
        call(client)


def test_many_jobs_are_submitted_in_order_and_fail_alone(client):
    large = b"#" + b"x" * 900_000  # Five of these are more than a call may hold.
    jobs = [{"command": ["true"], "name": f"job {n}", "env": {"N": str(n)}} for n in range(120)]
    jobs[3:3] = [{"command": ["true"], "time": "90"}, {"command": ["true"], "nodes": 99}]
    jobs += [{"script": large, "name": "large"}] * 5
    outcomes = client.submit_many(job | {"hold": True} for job in jobs)
    ambiguous, too_wide = outcomes.pop(3), outcomes.pop(3)
    assert (type(ambiguous), type(too_wide)) == (ccs.InvalidInput, ccs.Refused)
    assert [it.name for it in outcomes] == [f"job {n}" for n in range(120)] + ["large"] * 5
    assert [it.id for it in outcomes] == [it.id for it in client.list()]
    client.withdraw(*outcomes)
    echo = {"command": ["sh", "-c", "echo $N"], "time": "1m"}
    for n, job in enumerate(client.submit_many(echo | {"env": {"N": str(n)}} for n in range(2))):
        assert b"".join(client.output(client.wait(job, 30))) == b"%d\n" % n


def test_like_options_are_read_anew_if_they_depend_on_the_clock(client):
    first = client.submit(["true"], not_before="+1h")
    wait_for(lambda: datetime.now(UTC) > first.submitted + timedelta(seconds=1))
    assert client.submit(["true"], not_before="+1h").not_before > first.not_before


def test_only_the_access_manager_goes_before_jobs(client, island):
    own = os.getpriority(os.PRIO_PROCESS, 0)
    job = client.wait(client.submit(["nice"], time="1m"), 30)
    assert int(b"".join(client.output(job))) == own
    nice = {name: os.getpriority(os.PRIO_PROCESS, pid) for name, pid in island.pids().items()}
    assert nice.pop("access") in (-15, own)
    assert set(nice.values()) == {own}


def test_events_say_why_a_job_was_extended_and_stopped(client):
    job = client.wait(client.submit(["sleep", "100"], time="1m"), 30, start=True)
    client.extend(job, "1m")
    client.requeue(job)
    wait_for(lambda: client.get(job).attempt == 2)
    client.wait(client.cancel(job), 30)
    causes = [(event.what, event.cause) for event in client.history(job) if event.cause]
    assert causes == [("extended", "asked"), ("stopping", "requeue"), ("stopping", "cancel")]


def test_watchers_that_share_one_feed_each_get_their_own_events_once(client):
    job = client.submit(["true"], hold=True)
    array = client.submit(["true"], hold=True, array=range(3))
    elements = [record.id for record in client.list(array)]
    watched = [[job], [array], [elements[1]], [array, elements[1], job], []]
    concerned = [[job.id], elements, [elements[1]], [*elements, job.id], [*elements, job.id]]
    streams = [client.events(*requests, timeout=60) for requests in watched]
    before = client.history(elements[-1])[-1].sequence

    def until_all_have_ended(stream, ids):
        events = []
        while sum(event.what == "ended" for event in events) < len(ids):
            events.append(next(stream))
        return events

    with ThreadPoolExecutor(len(streams)) as pool:
        heard = pool.map(until_all_have_ended, streams, concerned)
        client.release(job)
        client.release(array)
        for events, ids in zip(list(heard), concerned, strict=True):
            told = (event for id in ids for event in client.history(id) if event.sequence > before)
            assert events == sorted(told, key=lambda event: event.sequence)


def test_many_submits_to_no_island_each_say_so(tmp_path):
    with ccs.Client(home=tmp_path) as client:
        outcomes = client.submit_many([{"command": ["true"], "priority": n} for n in range(2)])
    assert [type(it) for it in outcomes] == [ccs.Unreachable] * 2


def test_starts_are_those_of_the_records_after_an_early_end(client):
    first, second = (client.reserve(nodes=4, time="1h") for _ in range(2))
    client.submit(["true"], nodes=4, time="10m", array=range(300))
    client.submit(["true"], hold=True)
    before = client.starts()
    client.cancel(second)
    after = client.starts()
    assert after == {it.id: it.start for it in client.list(states=["planned"])}
    assert {before[id] - start for id, start in after.items()} == {timedelta(hours=1)}
    assert (len(after), client.starts(user=first.user), client.starts(user="x")) == (300, after, {})
    client.withdraw(*client.list())
