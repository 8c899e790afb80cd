cimport cython

from ccs.planner.need cimport Need, Sieve
from ccs.planner.profile cimport i64

cdef i64 FOREVER


@cython.final
cdef class Frontier:
    cdef Need _need
    cdef Frontier _near
    cdef Sieve _sieve
    cdef i64 _since, _now, _too_long_now
    cdef list _lengths, _starts

    @cython.locals(stair=Py_ssize_t, known=i64, before=i64, start=i64)
    cpdef i64 find(self, i64 length, i64 after, i64 latest) except? -1
    cpdef bint has_room_now(self, i64 length, i64 now) except -1
    cpdef void reopen(self, i64 start, i64 end)
    cdef void _retreat(self, i64 gap)
    @cython.locals(low=Py_ssize_t, high=Py_ssize_t, middle=Py_ssize_t, other=i64)
    cdef Py_ssize_t _stair_above(self, i64 length) except -1
    cdef void _rule_out(self, Py_ssize_t stair, length, start)
