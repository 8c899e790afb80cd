import asyncio
import os
import signal

import pytest

import ccs
from ccs import AsyncClient, State
from tests.harness import FOUR_NODES


@pytest.fixture(scope="module")
def island(start_module_island):
    return start_module_island(FOUR_NODES)


def story(island, steps):
    async def main():
        async with AsyncClient(home=island.home.path) as client:
            await steps(client)

    asyncio.run(main())


def test_both_clients_have_the_same_methods():
    def public(client):
        return {name for name in dir(client) if not name.startswith("_")}

    assert public(AsyncClient) == public(ccs.Client)
    assert public(ccs.AsyncIslands) == public(ccs.Islands)


def test_tasks_wait_side_by_side_and_carry_on_across_a_restart(island):
    async def typed():
        yield b"two\n"

    async def steps(client):
        events = await client.events(timeout=60)
        job = await client.submit(["sh", "-c", "echo one; cat"], time="1m", attached=True)
        waiting = asyncio.create_task(client.wait(job, 60))
        output = client.output(job, follow=True)
        assert await anext(output) == b"one\n"
        os.kill(island.pids()["access"], signal.SIGKILL)
        await client.write_input(job, typed())
        assert [piece async for piece in output] == [b"two\n"]
        assert (await waiting).state is State.COMPLETED
        history = await client.history(job)
        assert [await anext(events) for _ in history] == history

    story(island, steps)


def test_errors_are_those_of_the_blocking_client(island):
    async def steps(client):
        held = await client.reserve(nodes=4, time="1h", at="+1h")
        with pytest.raises(ccs.Refused) as refusal:
            await client.reserve(nodes=4, time="1h", at=held.start)
        assert held.end in [offer.start for offer in refusal.value.offers]
        with pytest.raises(TimeoutError):
            await client.wait(held, 0.1)
        with pytest.raises(ccs.NotFound):
            await client.events("99999_1")
        await client.cancel(held)

    story(island, steps)


def test_a_cancelled_task_frees_the_reservation_that_it_waited_for(island):
    async def use(client):
        async with client.reservation(nodes=1, time="1m", at="+5h"):
            pytest.fail("It has not begun.")

    async def steps(client):
        events = await client.events(timeout=60)
        task = asyncio.create_task(use(client))
        id = (await anext(events)).request_id
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled()
        assert (await client.get(id)).state is State.CANCELLED

    story(island, steps)


def test_a_reservation_lasts_as_long_as_its_block(island):
    client, jobs = island.client(), []

    def use():
        with client.reservation(nodes=2, time="10m") as reservation:
            assert (reservation.state, len(reservation.nodes)) == (State.RUNNING, 2)
            jobs.append(client.submit(["sleep", "99"], inside=reservation, chdir=island.workdir))
            raise KeyError

    with pytest.raises(KeyError):
        use()
    assert client.wait(jobs[0], 30).state is State.CANCELLED
    assert client.wait(jobs[0].inside, 30).state.is_final


def test_the_blocking_client_works_inside_an_event_loop(island):
    async def steps(_):
        client = island.client()
        job = client.submit(["echo", "hello"], time="1m", attached=True)
        assert list(client.output(job, follow=True)) == [b"hello\n"]

    story(island, steps)
