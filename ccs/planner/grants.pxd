cimport cython

from ccs.planner.booked cimport Booked
from ccs.planner.plan cimport Plan
from ccs.planner.profile cimport i64
from ccs.planner.replan cimport Pass


@cython.locals(plan=Plan, entitled=set)
cpdef void grant_promises(Pass replan, only)
@cython.locals(plan=Plan, booked=Booked)
cdef void _entitle_oldest(Pass replan, line, i64 left, set entitled)
