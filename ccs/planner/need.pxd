cimport cython

from ccs.planner.fit cimport Fit
from ccs.planner.profile cimport i64

cdef i64 FOREVER


@cython.final
cdef class _Seat:
    cdef readonly Fit fit
    cdef readonly i64 nodes, each, tasks, free_from
    cdef tuple shares
    cdef list claims

    cdef inline i64 earliest(self, i64 length, i64 after, i64 latest) except? -1
    cdef void take(self, i64 start, i64 end)


@cython.final
cdef class Sieve:
    cdef public i64 since
    cdef i64 _seats, _length
    cdef dict _by_length
    cdef list _bounds

    cdef void set_to(self, i64 length)
    @cython.locals(bound=i64)
    cdef inline i64 not_before(self, Py_ssize_t index, _Seat seat, i64 latest) except? -1


@cython.final
cdef class Need:
    cdef readonly object fits, nodes, tasks, size
    cdef readonly tuple shares
    cdef readonly list claims
    cdef list _seats
    cdef i64 _seats_wanted

    cpdef Sieve sieve(self)
    cpdef i64 find(self, i64 length, i64 after, i64 latest, Sieve sieve=*) except? -1
    @cython.locals(seat=_Seat)
    cdef _Seat _seat_alone(self, Fit fit)
    @cython.locals(seat=_Seat, best=_Seat, start=i64, index=Py_ssize_t)
    cdef i64 _earliest_seat(self, i64 length, i64 after, i64 latest, Sieve sieve) except? -1
    @cython.locals(seat=_Seat, wanted=i64, leap=i64, is_first_leap=bint)
    cdef i64 _earliest_seats(self, i64 length, i64 start, i64 latest) except? -1
    @cython.locals(seat=_Seat)
    cdef list _first_room(self, i64 length, i64 after, i64 latest)
    @cython.locals(seat=_Seat)
    cdef i64 _take(self, list seats, i64 start, i64 end) except? -1
