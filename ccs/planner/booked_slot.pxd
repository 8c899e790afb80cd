cimport cython

from ccs.planner.profile cimport Profile, i64

cdef i64 FOREVER
cdef object Slot, _new


@cython.final
@cython.no_gc
@cython.freelist(8)
cdef class BookedSlot:
    cdef public i64 start, end
    cdef readonly tuple shares
    cdef readonly list claims

    cpdef bint is_as(self, slot) except -1
    @cython.locals(profile=Profile, amount=i64)
    cpdef void take(self)
    @cython.locals(profile=Profile, amount=i64)
    cpdef void give_back(self)
    @cython.locals(profile=Profile)
    cpdef void clear_profiles(self)


@cython.final
@cython.no_gc
cdef class Move:
    cdef readonly i64 at, old, new
    cdef readonly tuple overtaken_by

    cpdef void record(self, i64 at, i64 old, i64 new, tuple overtaken_by)


@cython.final
cdef class Starts:
    cdef dict _requests, _booked
    cdef i64 _first
    cdef set _firsts

    cpdef void add(self, id, request, i64 start)
    cpdef void discard(self, id)
    cpdef void clear(self)
    @cython.locals(booked=BookedSlot)
    cpdef i64 first(self) except? -1
    cpdef list at(self, i64 now)
    cdef void _count(self, id, i64 start)
