cimport cython

from ccs.planner.booked cimport Booked, Starts
from ccs.planner.wants cimport Wants

cdef object _RUNNING


@cython.final
cdef class Plan:
    cdef dict __dict__  # Whatever is not named here.
    cdef public dict requests, dependants, booked, firm, ordinary, touched, bounds, moves
    cdef public object patience
    cdef readonly Starts firm_starts, ordinary_starts
    cdef readonly Wants wants
    cdef dict _insides

    @cython.locals(starts=Starts)
    cpdef void enter(self, request, Booked booked, bint firm)
    @cython.locals(booked=Booked)
    cpdef release(self, request)
    @cython.locals(booked=Booked)
    cpdef void release_ordinary(self)
    cdef void _unlist(self, id, Booked booked)
