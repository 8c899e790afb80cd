cimport cython

from ccs.planner.booked cimport Booked
from ccs.planner.plan cimport Plan
from ccs.planner.profile cimport i64


@cython.final
cdef class Likes:
    cdef Plan _plan
    cdef dict _lines
    cdef list _last

    @cython.locals(plan=Plan)
    cpdef void add(self, request, i64 now)
    @cython.locals(plan=Plan, line=list, position=Py_ssize_t, early=Booked, late=Booked)
    cpdef void put_in_order(self, request)
    @cython.locals(plan=Plan)
    cdef bint _can_exchange(self, request, i64 now) except -1
