cimport cython

from ccs.planner.booked_slot cimport BookedSlot, Move
from ccs.planner.plan cimport Plan
from ccs.planner.profile cimport i64

cdef i64 FOREVER
cdef object BLOCKED, PLANNED, RUNNING


@cython.locals(plan=Plan, placements=dict, bookings=dict)
cpdef void settle(cycle, agreement, newcomers)
@cython.locals(booked=BookedSlot, renewed=set, moved=dict, arrivals=list, now=i64, was=i64)
cdef void _take_slots(cycle, Plan plan, agreement, newcomers)
@cython.locals(move=Move)
cdef void _record_move(Plan plan, id, i64 now, i64 old, i64 new, list arrivals)
cdef void _take_size(Plan plan, agreement, request, shares)
cdef list _first_arrivals(Plan plan, newcomers)
cdef void _keep_promise(cycle, request, cause)
