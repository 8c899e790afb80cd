"""Prints how many lines of ccs run for some events, by the number of jobs that wait.

Compiled code runs no lines, so this is a program of its own, for CCS_KERNEL=python.
"""

import json
import sys
from dataclasses import replace
from random import Random

from benchmarks.planning import Bench
from ccs.engine.events import Finished, Submit
from ccs.model.machine import Limit
from ccs.model.terms import Array, Dimension, Range, ResourceRequest, Terms
from ccs.model.time import DAY, HOUR, MINUTE

UNLIKE = {
    "own memory": ((), {}),
    "caps": ((Limit(user="*", max_cpus=96),), {}),
    "ranges": ((), {"range": Range(Dimension.NODES, 4)}),
}
"""The limits and the terms of backlogs in which no two jobs are alike."""


def lines(function, *arguments):
    count = 0

    def trace(frame, event, argument):
        nonlocal count
        count += event == "line"
        return trace

    sys.settrace(trace)
    function(*arguments)
    sys.settrace(None)
    return count


def array(user, demand, time, size):
    return Submit(user, Terms(demand, time), Array(tuple(range(size))))


def unlike_jobs(number, **terms):
    random = Random(1)
    for _ in range(number):
        cpus = random.randint(1, 32)
        demand = ResourceRequest(1, None, cpus, cpus * random.randint(1000, 8000))
        time = random.randint(HOUR, DAY)
        yield Submit(f"user{random.randrange(3)}", Terms(demand, time, **terms))


def steps(waiting):
    for policy in "fcfs", "sjf", "balanced":
        bench = Bench(128, policy, guaranteed=2).fill(waiting)
        yield f"replan, {policy}", lines(bench.replan_seconds, 1)
        if policy == "fcfs":
            first, second = bench.jobs(2)
            bench.settle(first)  # Promises have just moved, so this one has all placed anew.
            yield "submit", lines(bench.settle, second)

    bench = Bench(16, "fcfs", shared=True, guaranteed=2).fill(waiting, widths=(1,))
    yield "replan, shared", lines(bench.replan_seconds, 1)

    for what, (limits, terms) in UNLIKE.items():
        bench = Bench(8, "fcfs", shared=True, guaranteed=2)
        bench.start(replace(bench.island, limits=limits))
        bench.replan(*unlike_jobs(waiting // 2, **terms))
        yield f"replan, {what}", lines(bench.replan_seconds, 1)

    bench = Bench(8, "fcfs")
    chain = (Terms(duration=HOUR, after=frozenset({id} - {0})) for id in range(waiting))
    bench.replan(*(Submit("user", terms) for terms in chain))
    bench.settle(Finished(1, 1))
    yield "finish, with dependants", lines(bench.settle, Finished(2, 1))

    bench = Bench(2, "balanced")
    bench.replan(array("user", ResourceRequest(), HOUR, waiting))
    bench.settle(Finished(bench.engine.plan.ends[0][1], 1))
    yield "finish", lines(bench.settle, Finished(bench.engine.plan.ends[0][1], 1))

    bench = Bench(8, "fcfs")
    bench.replan(
        Submit("user", Terms(ResourceRequest(), HOUR), Array(tuple(range(waiting)), at_once=2))
    )
    bench.settle(Finished(bench.engine.plan.ends[0][1], 1))
    yield "finish, with %N", lines(bench.settle, Finished(bench.engine.plan.ends[0][1], 1))

    bench = Bench(1, "fcfs", shared=True)
    bench.replan(Submit("first", Terms(ResourceRequest(), DAY)))
    bench.replan(array("wide", ResourceRequest(nodes=1), HOUR, waiting))
    bench.replan(array("short", ResourceRequest(cpus_per_task=32), MINUTE, 100))
    bench.settle(Finished(bench.engine.plan.ends[0][1], 1))
    bench.settle(Finished(bench.engine.plan.ends[0][1], 1))
    yield "placed to start a short job", waiting + 98 - bench.engine.tail


if __name__ == "__main__":
    print(json.dumps([dict(steps(150)), dict(steps(1500))]))
