cimport cython

from ccs.planner.plan cimport Plan
from ccs.planner.profile cimport i64

cdef object RUNNING


@cython.final
cdef class PassCursor:
    cdef readonly list given, order
    cdef readonly Py_ssize_t position
    cdef readonly set passed
    cdef Plan _plan
    cdef i64 _started
    cdef Py_ssize_t _put_off, _fixed
    cdef dict _behind, _parents
    cdef list _next

    cpdef Py_ssize_t left(self) except -1
    cpdef bint has_dependants_in_wait(self) except -1
    @cython.locals(plan=Plan)
    cpdef bint awaits(self, request) except -1
    cpdef next(self)
    cpdef void bring_forward(self, Py_ssize_t position)
    @cython.locals(done=list, same=Py_ssize_t)
    cpdef list change_order(self, list order)
    @cython.locals(parents=list)
    cdef _awaited_parent(self, request)
