cimport cython

from ccs.planner.booked_slot cimport BookedSlot
from ccs.planner.job_queue cimport JobQueue
from ccs.planner.plan cimport Plan
from ccs.planner.profile cimport i64
from ccs.planner.replan cimport ReplanPass
from ccs.planner.slot_search cimport search_for
from ccs.planner.user_turns cimport UserTurns


@cython.locals(plan=Plan, entitled=set, line=JobQueue)
cpdef void grant_promises(ReplanPass replan, only)
@cython.locals(plan=Plan, booked=BookedSlot, until=i64, left=i64, line=JobQueue, turns=UserTurns)
cdef void _entitle_oldest(ReplanPass replan, user, i64 quota, set entitled)
