cimport cython

from ccs.planner.booked cimport Booked, Starts
from ccs.planner.line cimport Line
from ccs.planner.profile cimport i64
from ccs.planner.wants cimport Wants

cdef object BLOCKED, HELD, PLANNED, RUNNING, bisect_left, insort


@cython.final
cdef class Plan:
    cdef dict __dict__  # Whatever is not named here.
    cdef public dict requests, count_by_user, arrays, dependants, waiting_by_user, asking
    cdef public dict withheld, lenders, squatters
    cdef public dict booked, firm, ordinary, touched, bounds, moves
    cdef public object island, patience
    cdef readonly Line waiting, background
    cdef public bint has_priorities
    cdef readonly i64 started
    cdef readonly list ends
    cdef readonly Starts firm_starts, ordinary_starts
    cdef readonly Wants wants
    cdef dict _insides

    @cython.locals(booked=Booked)
    cpdef void start(self, request)
    cdef void _run(self, request)
    @cython.locals(line=Line)
    cdef void _stop_waiting(self, request)
    cpdef bint has_parents(self, request) except -1
    cpdef list ending_before(self, instant)
    @cython.locals(starts=Starts)
    cpdef void enter(self, request, Booked booked, bint firm)
    @cython.locals(booked=Booked)
    cpdef release(self, request)
    @cython.locals(booked=Booked)
    cpdef void release_ordinary(self)
    @cython.locals(booked=Booked, kept=dict)
    cdef void _book_all_but_ordinary(self)
    cpdef void move_firm(self, request, Booked booked)
    @cython.locals(booked=Booked)
    cpdef void make_firm(self, request)
    cdef void _unlist(self, id)
    cpdef void confine(self, reservation)
