import pytest

from ccs import State

pytestmark = pytest.mark.slow

SUM_OF_SQUARES = str(sum(number**2 for number in range(100)))


def last_jobs(shell, count):
    client = shell.island.client()
    return [client.wait(job, timeout=60) for job in client.list(all=True)[-count:]]


def test_a_dask_cluster_computes_and_scales_down(example, shell):
    assert example("python", "dask_sum.py") == SUM_OF_SQUARES
    for job in last_jobs(shell, 2):
        assert (job.name, job.attempt) == ("dask-worker", 1)
        assert job.state in (State.CANCELLED, State.COMPLETED)  # A worker may leave by itself.


def test_a_dask_cluster_runs_inside_a_reservation(example, shell):
    reservation = shell.island.client().reserve(nodes=2, time="20m", name="workshop")
    assert example("python", "dask_sum.py", "--reservation=workshop") == SUM_OF_SQUARES
    assert [job.inside for job in last_jobs(shell, 2)] == [reservation.id] * 2


def test_parsl_runs_apps_on_a_block_of_two_nodes(example, shell):
    assert example("python", "parsl_apps.py") == "285 n[1-2]"
    (block,) = last_jobs(shell, 1)
    assert block.name.startswith("parsl.")
    assert (block.nodes, block.cpus) == (("n1", "n2"), 4)
