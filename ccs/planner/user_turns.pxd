cimport cython

from ccs.planner.booked_slot cimport BookedSlot
from ccs.planner.job_queue cimport JobQueue
from ccs.planner.profile cimport i64

cdef i64 FOREVER, _HALF, _NARROW, _MOST_WORK, _MOST_WIDE_WORK, _LITTLE_WORK
cdef object BLOCKED


@cython.final
cdef class UserTurns:
    cdef public bint is_stale
    cdef object _plan, _shares, _held, _starting
    cdef i64 _most, _most_near
    cdef tuple _offered
    cdef set _near
    cdef dict _waiting, _running, _changed, _round_of, _rounds, _ranked, _oldest

    cpdef void note_change(self, user)
    cpdef void forget(self, request)
    cpdef bint is_in_turn(self, request) except -1
    cpdef bint is_near(self, request) except -1
    @cython.locals(booked=BookedSlot)
    cpdef bint is_next(self, request, i64 now) except -1
    @cython.locals(position=i64, part=i64, held=i64, waiting=i64, fits=bint, is_in_turn=bint, line=JobQueue)
    cdef void _rank(self, user, list jobs)
    cdef void _move(self, request, new)
    cdef _share_of(self, request)


cdef bint _counts(request) except -1
