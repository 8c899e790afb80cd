"""Deep backlogs of every kind of pool, replanned. As a program, it prints a digest of them."""

import hashlib
from dataclasses import replace
from random import Random

from benchmarks.planning import Bench
from ccs.engine.events import Cancel, Drain, Finished, Resume, Submit
from ccs.model.terms import Array, Demand, Terms
from ccs.model.time import DAY, HOUR, MINUTE
from ccs.planner import profile

CASES = {
    "fcfs": ("fcfs", False, 2),
    "sjf": ("sjf", False, 2),
    "balanced": ("balanced", False, 2),
    "all guaranteed": ("fcfs", False, None),
    "shared": ("sjf", True, 1),
    "shared and balanced": ("balanced", True, 1),
}


def plans(case, **terms):
    """The slots after each of some finishes, if every job has these terms too."""
    policy, shared, guaranteed = CASES[case]
    bench = Bench(16 if shared else 64, policy, shared, guaranteed)
    jobs = [*bench.jobs(150 if shared else 300, (1, 1, 2, 4) if shared else (1, 2, 5, 16, 40))]
    bench.replan(*(replace(job, terms=replace(job.terms, **terms)) for job in jobs))
    return [_finish(bench, -1, 600) for _ in range(3)]


def overtaking(policy, **terms):
    """Short jobs run out of the time for which the wide ones ahead of them cannot start."""
    bench = Bench(4, policy, guaranteed=4)
    bench.replan(Submit("first", Terms(Demand(nodes=1), 30 * MINUTE if policy == "fcfs" else DAY)))
    for user, nodes, time, size in ("wide", 4, HOUR, 90), ("short", 1, 10 * MINUTE, 90):
        bench.replan(
            Submit(user, Terms(Demand(nodes=nodes), time, **terms), Array((*range(size),)))
        )
    return [_finish(bench, 0, 60) for _ in range(12)]


def busy_day(case, **terms):
    """Plain jobs among others, while nodes and jobs come and go. The tail is seldom planned."""
    policy, shared, guaranteed = CASES[case]
    bench, random = Bench(8, policy, shared, guaranteed), Random(2)
    plan, jobs, seen = bench.engine.plan, bench.jobs(200, (1, 1, 2)), []

    def submit():
        job = next(jobs)
        plain = replace(job.terms, **terms)
        kinds = [
            replace(job, terms=replace(plain, after_any=frozenset([*plan.requests][-1:]))),
            replace(job, terms=replace(plain, not_before=bench.now + HOUR)),
            replace(job, terms=replace(plain, demand=Demand(tasks=100))),
            replace(job, terms=plain, array=Array((0, 1, 2), at_once=2)),
        ]
        return random.choice(kinds) if random.random() < 0.15 else replace(job, terms=plain)

    bench.cycle(*(submit() for _ in range(90)))
    for turn in range(24):
        bench.now = min(bench.now + random.choice((0, 600)), bench.engine.wake_at)
        ends = [Finished(id, 1) for _, id in plan.ends[: random.randrange(3)]]
        other = Cancel(random.choice([*plan.waiting]).id), Drain(("n3",), "a test"), Resume(("n3",))
        bench.cycle(*ends, submit() if turn % 2 else other[turn // 2 % 3])
        if turn % 4 == 3:
            bench.engine.check()
            seen.append([(it.id, it.slot, it.promise, it.size) for it in plan.requests.values()])
    return seen


def _finish(bench, position, later):
    plan = bench.engine.plan
    bench.now = min(bench.now + later, bench.engine.wake_at)
    bench.replan(Finished(plan.ends[position][1], 1))
    bench.engine.check()
    return [(request.id, request.slot, request.promise) for request in plan.requests.values()]


if __name__ == "__main__":
    everything = [*map(plans, CASES), overtaking("fcfs"), busy_day("shared and balanced")]
    print(profile.__file__, hashlib.sha256(repr(everything).encode()).hexdigest(), sep="\n")
