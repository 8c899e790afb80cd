cimport cython

from ccs.planner.booked_slot cimport BookedSlot
from ccs.planner.job_queue cimport JobQueue
from ccs.planner.profile cimport i64

cdef i64 FOREVER, _HALF, _NARROW, _MOST_WORK, _MOST_WIDE_WORK, _LITTLE_WORK
cdef object BLOCKED


@cython.final
cdef class UserTurns:
    cdef public bint is_stale
    cdef object _plan, _shares, _ready, _held, _starting
    cdef i64 _most_in_turn, _most_promised
    cdef tuple _offered
    cdef dict _waiting, _running, _changed, _lines, _ranks, _rounds

    cpdef void note_change(self, user)
    cpdef void note_waiting(self, request)
    cpdef void forget(self, request)
    @cython.locals(rank=tuple)
    cpdef bint is_in_turn(self, request) except -1
    cpdef bint stays_in_turn(self, request) except -1
    @cython.locals(rank=tuple)
    cpdef bint is_little(self, request) except -1
    cpdef bint is_promised_out_of_turn(self, request, i64 now) except -1
    @cython.locals(booked=BookedSlot)
    cdef _next(self, list line, i64 now)
    @cython.locals(line=JobQueue, ranks=dict)
    cdef void _rank(self, user, tuple more, i64 now)
    @cython.locals(ranks=dict, ahead=dict, position=i64, part=i64, held=i64, waiting=i64, round=i64, fits=bint, is_wide=bint, is_in_turn=bint, is_little=bint)
    cdef dict _ranks_of(self, user, list jobs)
    @cython.locals(old=tuple)
    cdef void _move(self, request, tuple new)
    cdef _share_of(self, request)


cdef bint _counts(request) except -1
