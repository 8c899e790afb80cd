cimport cython

from ccs.planner.booked cimport Booked
from ccs.planner.need cimport Need
from ccs.planner.profile cimport i64


@cython.final
@cython.no_gc
cdef class Shape:
    cdef readonly Need need
    cdef readonly i64 length

    @cython.locals(booked=Booked)
    cpdef Booked booked_at(self, i64 start)


@cython.final
cdef class Wants:
    cdef readonly dict shared, shapes, others, shortest
    cdef readonly set shapeless
    cdef dict _counts, _wants
    cdef Py_ssize_t _known

    cpdef bint has_unknown(self) except -1
    cpdef void expect(self, id)
    cpdef get(self, id)
    @cython.locals(shape=Shape)
    cpdef void forget(self, id)
    cpdef void remove(self, id)


cdef bint _is_plain(request, want) except -1
