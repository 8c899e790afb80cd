cimport cython

from ccs.planner.booked_slot cimport BookedSlot
from ccs.planner.plan cimport Plan

cdef object RUNNING


cpdef list starting(Plan plan, now)
cpdef void propose(schedule, Plan plan, list starts, set stale, bint only_up)
@cython.locals(booked=BookedSlot, changed=bint)
cdef void _propose(schedule, Plan plan, id, bint starts, bint is_stale, bint only_up)
cdef _promised_slot(request)
cdef _booking(Plan plan, request, slot, bint starts)
cdef list _profiles(Plan plan, id)
