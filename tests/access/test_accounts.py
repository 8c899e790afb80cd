"""Accounts, access lists and budgets. A node of "main" has 2 CPUs and a GPU."""

import grp
import math
import pwd
from concurrent.futures import ThreadPoolExecutor

import pytest

from ccs import Denied, InvalidInput, Refused, State
from tests.harness import wait_for

JOB = ["true"]


@pytest.fixture
def ada(site):
    yield (client := site.as_user(site.ada))
    site.owner.withdraw(*site.owner.list())
    wait_for(lambda: not client.list())
    for account in site.owner.access.accounts():
        site.owner.access.delete_account(account.name)


@pytest.fixture
def budget(site, ada, request):
    """Ada's only account, with 10 CPU-hours."""
    name = request.node.name.replace(" ", "")[:100].replace(",", "").replace(":", "")
    site.owner.access.set_account(name, add=site.ada, cpu_hours=10, period="month")
    return name


def test_work_goes_to_the_default_account_or_another_of_ones_own(site, ada):
    assert ada.submit(JOB, hold=True).account is None
    group = grp.getgrgid(pwd.getpwnam(site.ada).pw_gid).gr_name
    site.owner.access.set_account("b", add=f"@{group}")
    site.owner.access.set_account("a", add=site.ada)
    site.owner.access.set_account("theirs", add=site.operator)
    assert ada.submit(JOB, hold=True).account == "a"
    site.owner.access.set_account("b", default_for=site.ada)
    job = ada.submit(JOB, hold=True)
    assert (job.account, ada.alter(job, account="a").account) == ("b", "a")
    assert ada.alter(job, account=None).account == "b"
    assert [it.name for it in ada.access.accounts()] == ["a", "b"]
    operator = site.as_user(site.operator, "submit,operate")
    for call in (
        lambda: ada.submit(JOB, account="theirs"),
        lambda: ada.submit(JOB, account="made-up"),
        lambda: ada.offers(account="theirs"),
        lambda: ada.alter(job, account="theirs"),
        lambda: operator.alter(job, account="theirs"),
    ):
        with pytest.raises(Denied, match="no member"):
            call()
    with pytest.raises(InvalidInput, match="knows no Unix user"):
        site.owner.access.set_account("a", add="misspelt")


def test_a_site_can_require_an_account(site, ada):
    site.reload("require_account = true")
    try:
        with pytest.raises(Denied, match="needs an account"):
            ada.submit(JOB)
    finally:
        site.reload()


def test_partitions_and_reservations_are_open_to_their_accounts(site, ada):
    room = site.owner.reserve(nodes=1, time="1h", partition="main", accounts=["vip"])
    assert ada.submit(JOB, hold=True).partition == "main"
    with pytest.raises(Denied, match="private"):
        ada.submit(JOB, partition="private")
    with pytest.raises(Refused, match="is not for"):
        ada.submit(JOB, inside=room)
    site.owner.access.set_account("vip", add=site.ada)
    assert ada.submit(JOB, hold=True).partition == "private"
    assert ada.submit(JOB, inside=room).inside == room.id


@pytest.mark.parametrize(
    ("options", "hours"),
    [
        ({"nodes": 2, "time": "3h"}, 12),
        ({"cpus": 1, "time": "6h"}, 12),  # It gets the whole node.
        ({"time": "1h", "array": "1-6"}, 12),
        ({"nodes": "1-max", "time": "1h"}, 16),
        ({"nodes": 1, "time": "1h..7h"}, 14),
        ({"nodes": "1-4", "work": "4h", "efficiency": 0.5}, 32),
        ({"time": "1h", "extend": "1h", "extensions": 5}, 12),
        ({"time": "6h", "restartable": True}, 12),
    ],
    ids=["wide", "whole", "array", "widths", "lengths", "work", "extended", "pieces"],
)
def test_a_request_counts_with_the_most_that_it_can_take(site, ada, budget, options, hours):
    with pytest.raises(Refused, match=f"can take {hours} CPU-hours.* has 10 of its 10 left"):
        ada.submit(JOB, **options)
    site.owner.access.set_account(budget, cpu_hours=hours)
    ada.submit(JOB, hold=True, **options)
    assert ada.access.accounts()[0].cpu.committed_hours == hours


def test_waiting_and_running_work_count_until_they_end(site, ada, budget):
    running = ada.submit(JOB, time="2h", key="once")
    waiting = ada.submit(JOB, time="3h", not_before="+1d")
    assert (running.state, waiting.state) == (State.RUNNING, State.PLANNED)
    with pytest.raises(Refused, match="has 0 of its 10 left this month"):
        ada.reserve(nodes=1, time="1m")
    assert ada.submit(JOB, time="2h", key="once").id == running.id
    ada.cancel(waiting)
    ada.submit(JOB, time="3h", hold=True)
    with pytest.raises(Refused, match="CPU-hours"):
        ada.retry(waiting)
    site.owner.access.set_account(budget, cpu_hours=math.inf, gpu_hours=6)
    with pytest.raises(Refused, match="3 GPU-hours"):
        ada.retry(waiting)


def test_no_change_gets_round_a_budget(site, ada, budget):
    site.owner.access.set_account("zero", add=site.ada)
    elsewhere = ada.submit(JOB, time="1h", hold=True, account="zero")
    running, waiting = ada.submit(JOB, nodes=1, time="2h"), ada.submit(JOB, time="3h", hold=True)
    wait_for(lambda: ada.get(running).cpu_seconds)
    for change in (
        lambda: ada.alter(waiting, time="4h"),
        lambda: ada.alter(waiting, nodes=2),
        lambda: ada.alter(waiting, time=None, signal="@1h"),
        lambda: ada.alter(waiting, extend="1h"),
        lambda: ada.alter(elsewhere, account=budget),
        lambda: ada.extend(waiting, "1m"),
        lambda: ada.extend(running, "1m"),
        lambda: ada.resize(running, 2),
        lambda: ada.requeue(running),
    ):
        with pytest.raises(Refused, match=budget):
            change()
    ada.alter(waiting, time="1h")
    ada.extend(running, "1h")
    ada.alter(elsewhere, account=budget)
    [cpu] = (it.cpu for it in ada.access.accounts() if it.name == budget)
    assert cpu.used_hours + cpu.committed_hours == pytest.approx(10, abs=0.01)


def test_under_a_budget_a_job_without_a_time_counts_with_the_default(ada, budget):
    assert ada.submit(JOB, hold=True).open_ended
    assert ada.access.accounts()[0].cpu.committed_hours == 2


def test_submits_at_the_same_time_do_not_spend_the_same_hours(ada, budget):
    with ThreadPoolExecutor(12) as pool:
        tries = [pool.submit(ada.submit, JOB, time="1h", hold=True) for _ in range(12)]
    assert sorted(type(it.exception()).__name__ for it in tries) == 5 * ["NoneType"] + 7 * [
        "Refused"
    ]


def test_what_has_ended_stays_spent_and_shows_in_usage(site, ada, budget):
    job = ada.wait(ada.submit(JOB, nodes=2, time="1s", name="=1+1\n"), 30)
    site.owner.access.set_account(budget, cpu_hours=2)
    with pytest.raises(Refused, match="CPU-hours"):
        ada.submit(JOB, time="1h")
    assert ada.access.accounts()[0].cpu.used_hours * 3600 == pytest.approx(job.cpu_seconds)
    [total] = site.head.json("usage", "--account", budget, "--by", "user")["totals"]
    assert (total["user"], total["gpu_hours"]) == (site.ada, job.gpu_seconds / 3600)
    assert not ada.usage(account=budget, until=job.start).totals
    head, row = site.head.ccs(
        "usage", "--account", budget, "--by", "request", "--csv"
    ).stdout.splitlines()
    assert head.startswith('"id","name","user","account"')
    assert row.startswith(rf'''{job.id},"'=1+1\n","{site.ada}"''')
