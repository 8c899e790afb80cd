from statistics import fmean

import pytest

from ccs.model.time import DAY, HOUR
from ccs.simulator.synthetic import synthetic


def test_a_seed_fixes_the_jobs_and_a_longer_workload_begins_with_the_shorter():
    assert list(synthetic(50, seed=1).jobs) == list(synthetic(80, seed=1).jobs)[:50]
    assert list(synthetic(50, seed=1).jobs) != list(synthetic(50, seed=2).jobs)


def test_the_jobs_have_the_shape_of_the_model():
    jobs = list(synthetic(10_000).jobs)
    serial = [job for job in jobs if job.cpus == 1]
    assert len(serial) / len(jobs) == pytest.approx(0.244, abs=0.015)
    assert fmean(job.cpus.bit_count() == 1 for job in jobs) > 0.244 + 0.576
    assert fmean(job.run < HOUR for job in serial) == pytest.approx(0.75, abs=0.03)
    assert fmean(job.run < HOUR for job in jobs if job.cpus == 128) < 0.2
    assert fmean(8 * HOUR <= job.submit % DAY < 20 * HOUR for job in jobs) > 0.7
    assert fmean(job.run / job.estimate for job in jobs) < 0.5


@pytest.mark.parametrize("processors", [1, 3, 100, 4096])
def test_every_job_fits_its_machine_and_its_estimate(processors):
    jobs = synthetic(500, processors).jobs
    assert all(1 <= job.cpus <= processors and 1 <= job.run <= job.estimate for job in jobs)
    assert jobs.by_submit() is jobs
