"""Deep backlogs of every kind of pool, replanned. As a program, it prints their digests.

With the argument `naive` and CCS_KERNEL=python, the planner first loses all that makes it fast.
"""

import hashlib
import json
import sys
from dataclasses import replace
from random import Random

from benchmarks.planning import Bench
from benchmarks.shared_site import Site
from ccs.engine.events import Cancel, Drain, Finished, Resume, Submit
from ccs.model.terms import Array, ResourceRequest, Terms
from ccs.model.time import DAY, HOUR, MINUTE
from ccs.planner import envelope, pool_set, profile, replan, search_bounds

CASES = {
    "fcfs": ("fcfs", False, 2),
    "sjf": ("sjf", False, 2),
    "balanced": ("balanced", False, 2),
    "all guaranteed": ("fcfs", False, None),
    "shared": ("sjf", True, 1),
    "shared and balanced": ("balanced", True, 1),
    "shared and fair": ("balanced-fairshare", True, 1),
}


def plans(case):
    """The slots after each of some finishes."""
    policy, shared, guaranteed = CASES[case]
    bench = Bench(16 if shared else 64, policy, shared, guaranteed)
    jobs = [*bench.jobs(150 if shared else 300, (1, 1, 2, 4) if shared else (1, 2, 5, 16, 40))]
    bench.replan(*jobs)
    return [_finish(bench, -1, 600) for _ in range(3)]


def overtaking(policy):
    """Short jobs run out of the time for which the wide ones ahead of them cannot start."""
    bench = Bench(4, policy, guaranteed=4)
    bench.replan(
        Submit("first", Terms(ResourceRequest(nodes=1), 30 * MINUTE if policy == "fcfs" else DAY))
    )
    for user, nodes, time, size in ("wide", 4, HOUR, 90), ("short", 1, 10 * MINUTE, 90):
        bench.replan(
            Submit(user, Terms(ResourceRequest(nodes=nodes), time), Array((*range(size),)))
        )
    return [_finish(bench, 0, 60) for _ in range(12)]


def busy_day(case):
    """Jobs of many kinds, while nodes and jobs come and go. The tail is seldom planned."""
    policy, shared, guaranteed = CASES[case]
    bench, random = Bench(8, policy, shared, guaranteed), Random(2)
    plan, jobs, seen = bench.engine.plan, bench.jobs(200, (1, 1, 2)), []

    def submit():
        job = next(jobs)
        plain = job.terms
        kinds = [
            replace(job, terms=replace(plain, after_any=frozenset([*plan.requests][-1:]))),
            replace(job, terms=replace(plain, not_before=bench.now + HOUR)),
            replace(job, terms=replace(plain, demand=ResourceRequest(tasks=100))),
            replace(job, terms=plain, array=Array((0, 1, 2), at_once=2)),
        ]
        return random.choice(kinds) if random.random() < 0.15 else replace(job, terms=plain)

    bench.settle(*(submit() for _ in range(90)))
    for turn in range(24):
        bench.now = min(bench.now + random.choice((0, 600)), bench.engine.wake_at)
        ends = [Finished(id, 1) for _, id in plan.ends[: random.randrange(3)]]
        other = Cancel(random.choice([*plan.waiting]).id), Drain(("n3",), "a test"), Resume(("n3",))
        bench.settle(*ends, submit() if turn % 2 else other[turn // 2 % 3])
        if turn % 4 == 3:
            bench.engine.check()
            seen.append(_slots(plan))
    return seen


def _finish(bench, position, later):
    plan = bench.engine.plan
    bench.now = min(bench.now + later, bench.engine.wake_at)
    bench.replan(Finished(plan.ends[position][1], 1))
    bench.engine.check()
    return _slots(plan)


def _slots(plan):
    promises = {request.id: request.promise for request in plan.waiting}
    return [(id, it.slot, promises.get(id), it.size) for id, it in plan.requests.items()]


def varied_site():
    """Jobs that all differ come one by one, under limits, and a node is drained."""
    site = Site(0.25, varied=True)
    for job in site.waiting_jobs():
        site.settle(job)
    site.replan(*site.ranges(6), Drain(("n3",), "a test"))
    return [_finish(site, -1, 60) for _ in range(2)]


def make_naive():
    """Every cycle then places all requests anew, in order, and each search looks at every node."""

    def reach_starts(self):
        if turns := self.plan.user_turns:  # The tail cannot give their slots to older jobs.
            self.reach_all(list(filter(turns.is_little, self.cursor.order)))
        self.advance(self.cursor.left() * 99)

    search_bounds.Bounds.best = lambda *_: None
    envelope.Envelope.not_before = lambda self, amount, length, after, latest: after
    replan.ReplanPass.resume = lambda *_: False
    replan.ReplanPass._overtake = lambda *_: None
    replan.ReplanPass._pauses = lambda _: False
    replan.ReplanPass.reach_starts = reach_starts


DAYS = {f"{day.__name__}, {case}": (day, case) for day in (plans, busy_day) for case in CASES}
DAYS |= {f"overtaking, {policy}": (overtaking, policy) for policy in ("fcfs", "balanced")}
DAYS["varied site"] = (varied_site,)

if __name__ == "__main__":
    pool_set._GROUP = 4
    if sys.argv[1:] == ["naive"]:
        make_naive()
    days = {name: repr(day(*arguments)).encode() for name, (day, *arguments) in DAYS.items()}
    digests = {name: hashlib.sha256(day).hexdigest() for name, day in days.items()}
    print(json.dumps(digests | {"file": profile.__file__}))
