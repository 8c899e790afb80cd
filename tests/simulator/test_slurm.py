"""The simulated Slurm, in stories and against a model that goes through every second."""

from random import Random

from hypothesis import given, settings
from hypothesis import strategies as st

from ccs.simulator.slurm_priority import SlurmSettings
from tests.simulator.stories import job, replayed, starts, workload

PROCESSORS = 6
DAY = 86_400


def slurm(*jobs, processors=4, **options):
    return starts(replayed(workload(*jobs, processors=processors), "slurm", slurm_options=options))


def test_a_job_is_backfilled_only_when_the_backfill_scheduler_next_runs():
    assert slurm(job(0, 600, 3), job(1, 60, 4), job(2, 60, 1)) == [0, 600, 30]


def test_a_job_whose_start_is_beyond_the_window_is_not_protected():
    jobs = job(0, 2 * DAY, 3), job(1, 60, 4), job(2, 3 * DAY, 1)
    assert slurm(*jobs) == [0, 3 * DAY + 30, 30]
    assert slurm(*jobs, bf_window=3 * 1440) == [0, 2 * DAY, 2 * DAY + 60]


def test_a_job_beyond_the_depth_is_not_backfilled():
    jobs = job(0, 600, 3), job(1, 60, 4), job(2, 60, 4), job(3, 60, 1)
    assert slurm(*jobs, bf_max_job_test=3)[-1] == 30
    assert slurm(*jobs, bf_max_job_test=2)[-1] == 720


def test_a_light_user_goes_first_and_without_weights_the_oldest_job_does():
    jobs = job(0, 600, 4, user="a"), job(1, 60, 4, user="a"), job(2, 60, 3, user="b")
    assert slurm(*jobs) == [0, 660, 600]
    assert slurm(*jobs, PriorityWeightFairshare=0, PriorityWeightJobSize=0) == [0, 600, 660]


class Model:
    """Slurm on a count of processors, without any short cut."""

    def __init__(self, jobs, conf):
        self.jobs, self.conf, self.starts = jobs, conf, {}
        self.usage = dict.fromkeys((it.user for it in jobs), 0.0)
        self.recent = dict.fromkeys(self.usage, 0)
        self.calculated_at = 0

    def replay(self):
        conf, changed, now = self.conf, False, 0
        while len(self.starts) < len(self.jobs):
            if now % conf.priority_interval == 0:
                self.calculate(now)
                changed = True
            ends = [start + self.jobs[n].run for n, start in self.starts.items()]
            event = now in ends or any(it.submit == now for it in self.jobs)
            depth = None if now % conf.main_interval == 0 else conf.main_depth * event
            changed |= self.main_loop(now, depth) or event
            if changed and now % conf.backfill_interval == 0:
                changed = self.backfill(now)
            for n in self.running(now):
                self.recent[self.jobs[n].user] += self.jobs[n].cpus
            now += 1
        return [start for _, start in sorted(self.starts.items())]

    def calculate(self, now):
        decay = 0.5 ** (self.conf.priority_interval / self.conf.half_life)
        self.usage = {user: old * decay + self.recent[user] for user, old in self.usage.items()}
        self.recent, self.calculated_at = dict.fromkeys(self.usage, 0), now

    def queue(self, now):
        def priority(n):
            it, conf = self.jobs[n], self.conf
            age = min(max(self.calculated_at - it.submit, 0) / conf.max_age, 1)
            rank = sum(used >= self.usage[it.user] for used in self.usage.values())
            shares = conf.age_weight * age + conf.fair_share_weight * (rank / len(self.usage))
            return int(shares + conf.size_weight * it.cpus / PROCESSORS)

        waiting = (n for n, it in enumerate(self.jobs) if it.submit <= now and n not in self.starts)
        return sorted(waiting, key=priority, reverse=True)

    def running(self, now):
        return [n for n, start in self.starts.items() if now < start + self.jobs[n].run]

    def booking(self, n, start):
        end = start + self.jobs[n].estimate
        return start, end + -end % self.conf.resolution, self.jobs[n].cpus

    def fits(self, n, start, now, reserved=()):
        booked = [*(self.booking(m, self.starts[m]) for m in self.running(now)), *reserved]
        _, end, cpus = self.booking(n, start)
        moments = {start, *(begin for begin, _, _ in booked if start < begin < end)}
        return all(
            cpus + sum(c for a, b, c in booked if a <= at < b) <= PROCESSORS for at in moments
        )

    def main_loop(self, now, depth):
        before = len(self.starts)
        for n in self.queue(now)[:depth]:
            if not self.fits(n, now, now):
                break
            self.starts[n] = now
        return len(self.starts) > before

    def backfill(self, now):
        before, reserved, step = len(self.starts), [], self.conf.resolution
        for n in self.queue(now)[: self.conf.backfill_depth]:
            if self.fits(n, now, now, reserved):
                self.starts[n] = now
                continue
            for start in range(now - now % step + step, now + self.conf.window + 1, step):
                if self.fits(n, start, now, reserved):
                    reserved.append(self.booking(n, start))
                    break
        return len(self.starts) > before


OPTIONS = st.fixed_dictionaries(
    {
        name: st.sampled_from(values)
        for name, values in {
            "PriorityWeightAge": [1000, 0, 20_000],
            "PriorityWeightFairshare": [10_000, 0],
            "PriorityWeightJobSize": [1000, 0, 5000],
            "PriorityMaxAge": [3, 60],
            "PriorityDecayHalfLife": [7, 600],
            "PriorityCalcPeriod": [1, 2],
            "default_queue_depth": [1, 100],
            "sched_interval": [60, 17],
            "bf_max_job_test": [500, 2, 4],
            "bf_interval": [30, 7, 50],
            "bf_window": [1, 4],
            "bf_resolution": [20, 7, 60],
        }.items()
    }
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(OPTIONS, st.integers(0, 2**32))
def test_every_start_is_that_of_the_model(options, seed):
    random, jobs, submit = Random(seed), [], 0
    for _ in range(16):
        submit += random.choice([0, 0, 0, 5, 31, 140])
        limit, cpus = random.randint(1, 250), random.choice([1, 1, 1, 2, 3, 4, 6])
        jobs.append(job(submit, random.randint(1, limit), cpus, limit, random.choice("abc")))
    expected = Model(jobs, SlurmSettings.of(options)).replay()
    assert slurm(*jobs, processors=PROCESSORS, **options) == expected
