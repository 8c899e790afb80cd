"""Bugs to plant in ccs, each of another kind. A storm that has never found one proves nothing."""

from dataclasses import replace
from unittest.mock import patch

from ccs.engine import Engine
from ccs.managers.machine.agent_link import AgentLink, key_of
from ccs.managers.machine.attempts import Attempts
from ccs.managers.machine.fleet import Fleet
from ccs.managers.planning import loop
from ccs.model.request import Request
from ccs.model.states import State
from ccs.model.time import YEAR
from ccs.planner import admission
from ccs.planner.policies import FirstComeFirstServed


def _instead(owner, name):
    """The function that follows takes the place of this one, and is passed it first."""

    def planted(bug):
        real = getattr(owner, name)
        return lambda: patch.object(owner, name, lambda *arguments: bug(real, *arguments))

    return planted


@_instead(Engine, "whole_schedule")
def the_mapper_is_not_told_what_runs(real, engine):
    schedule = real(engine)
    return replace(schedule, bookings=[it for it in schedule.bookings if not it.running])


@_instead(Request, "become")
def the_reason_for_waiting_is_dropped(real, request, state, reason=None):
    real(request, state, None if state is State.BLOCKED else reason)


@_instead(admission, "max_time")
def admission_ignores_the_longest_time(real, plan, request):
    return YEAR, real(plan, request)[1]


@_instead(loop, "unfinished_request_from_row")
def recovery_forgets_promises(real, row):
    request = real(row)
    if request.started is None:
        request.slot, request.placement, request.promise = None, (), None
    return request


@_instead(AgentLink, "stop")
def a_stop_counts_as_a_release(real, link, key):
    real(link, key)
    link.running.discard(key)


@_instead(AgentLink, "on_finish")
def an_agent_may_forget_before_the_commit(real, link, finish):
    real(link, finish)
    link.forget(key_of(finish.attempt))
    link.finished[key_of(finish.attempt)] = finish


@_instead(FirstComeFirstServed, "order")
def the_order_depends_on_addresses(real, policy, waiting, now):
    return list(set(real(policy, waiting, now)))


@_instead(Fleet, "resync")
def news_are_not_said_again(real, fleet, orders, down):
    real(fleet, orders, down)
    fleet._attempts.new_finishes.clear()


@_instead(Attempts, "_may_be_wiped")
def an_empty_spool_is_trusted(real, attempts, key, wanted, link):
    return False


BUGS = {
    "mapper": the_mapper_is_not_told_what_runs,
    "reason": the_reason_for_waiting_is_dropped,
    "admission": admission_ignores_the_longest_time,
    "recovery": recovery_forgets_promises,
    "release": a_stop_counts_as_a_release,
    "forget": an_agent_may_forget_before_the_commit,
    "order": the_order_depends_on_addresses,
    "news": news_are_not_said_again,
    "spool": an_empty_spool_is_trusted,
}
