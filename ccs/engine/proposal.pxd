cimport cython

from ccs.planner.plan cimport Plan

cdef object RUNNING


cpdef list starting(Plan plan, now)
@cython.locals(is_promised=bint, is_shown=bint, changed=bint)
cpdef void propose(schedule, Plan plan, list starts, set stale, bint only_up)
cdef _booking(Plan plan, request, slot, bint starts)
cdef list _profiles(Plan plan, id)
