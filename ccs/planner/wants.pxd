cimport cython

from ccs.planner.need cimport Need
from ccs.planner.profile cimport i64


@cython.final
@cython.no_gc
cdef class Shape:
    cdef readonly Need need
    cdef readonly i64 length


@cython.final
cdef class Wants:
    cdef readonly dict shared, shapes, shortest
    cdef readonly set shapeless
    cdef dict _counts, _wants

    cpdef void expect(self, id)
    cpdef get(self, id)
    @cython.locals(shape=Shape)
    cpdef void forget(self, id)
    cpdef void remove(self, id)


cdef bint _is_plain(request, want) except -1
