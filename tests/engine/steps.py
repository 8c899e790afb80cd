"""Prints how many lines of ccs run for some events, by the number of jobs that wait.

Compiled code runs no lines, so this is a program of its own, for CCS_KERNEL=python.
"""

import json
import sys

from benchmarks.planning import Bench
from ccs.engine.events import Finished, Submit
from ccs.model.terms import Array, Demand, Terms
from ccs.model.time import DAY, HOUR, MINUTE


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


def steps(waiting):
    for policy in "fcfs", "sjf", "balanced":
        bench = Bench(128, policy, guaranteed=2).fill(waiting)
        yield f"replan, {policy}", lines(bench.replan_seconds, 1)
        if policy == "fcfs":
            first, second = bench.jobs(2)
            bench.cycle(first)  # Promises have just moved, so this one has all placed anew.
            yield "submit", lines(bench.cycle, second)

    bench = Bench(16, "fcfs", shared=True, guaranteed=2).fill(waiting, widths=(1,))
    yield "replan, shared", lines(bench.replan_seconds, 1)

    bench = Bench(2, "balanced")
    bench.replan(array("user", Demand(), HOUR, waiting))
    bench.cycle(Finished(bench.engine.plan.ends[0][1], 1))
    yield "finish", lines(bench.cycle, Finished(bench.engine.plan.ends[0][1], 1))

    bench = Bench(8, "fcfs")
    bench.replan(Submit("user", Terms(Demand(), HOUR), Array(tuple(range(waiting)), at_once=2)))
    bench.cycle(Finished(bench.engine.plan.ends[0][1], 1))
    yield "finish, with %N", lines(bench.cycle, Finished(bench.engine.plan.ends[0][1], 1))

    bench = Bench(1, "fcfs", shared=True)
    bench.replan(Submit("first", Terms(Demand(), DAY)))
    bench.replan(array("wide", Demand(nodes=1), HOUR, waiting))
    bench.replan(array("short", Demand(cpus_per_task=32), MINUTE, 100))
    bench.cycle(Finished(bench.engine.plan.ends[0][1], 1))
    bench.cycle(Finished(bench.engine.plan.ends[0][1], 1))
    yield "placed to start a short job", waiting + 98 - bench.engine.tail


if __name__ == "__main__":
    print(json.dumps([dict(steps(150)), dict(steps(1500))]))
