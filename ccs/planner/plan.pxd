cimport cython

from ccs.planner.booked_slot cimport BookedSlot, Starts
from ccs.planner.job_queue cimport JobQueue
from ccs.planner.profile cimport i64
from ccs.planner.query_cache cimport QueryCache
from ccs.planner.user_turns cimport UserTurns

cdef i64 FOREVER
cdef object BLOCKED, HELD, PLANNED, RUNNING, bisect_left, insort


@cython.final
cdef class Plan:
    cdef dict __dict__  # Whatever is not named here.
    cdef public dict requests, count_by_user, arrays, dependants, waiting_by_user, asking
    cdef public dict unlaunched, lenders, open_ended, running_preemptible
    cdef public dict booked, firm, ordinary, touched, bounds, moves
    cdef public object island, patience, slack
    cdef public UserTurns user_turns
    cdef readonly JobQueue waiting, preemptible
    cdef public bint has_priorities
    cdef readonly i64 started, until
    cdef readonly list ends
    cdef readonly set diffuse
    cdef readonly Starts firm_starts, ordinary_starts
    cdef readonly QueryCache queries
    cdef dict _insides, _firm_slots
    cdef object _transaction

    @cython.locals(booked=BookedSlot)
    cpdef void start(self, request)
    cdef void _run(self, request)
    @cython.locals(line=JobQueue)
    cdef void _stop_waiting(self, request)
    cpdef bint has_parents(self, request) except -1
    cpdef list ending_before(self, instant)
    @cython.locals(starts=Starts)
    cpdef void enter(self, request, BookedSlot booked, bint firm)
    @cython.locals(booked=BookedSlot)
    cpdef release(self, request)
    @cython.locals(booked=BookedSlot)
    cpdef void release_ordinary(self)
    @cython.locals(booked=BookedSlot, kept=dict)
    cdef void _book_all_but_ordinary(self)
    cpdef void move_firm(self, request, BookedSlot booked)
    @cython.locals(booked=BookedSlot)
    cpdef void make_firm(self, request)
    @cython.locals(line=JobQueue)
    cdef void _note_firm_slot(self, request)
    cdef void _unlist(self, id)
    cpdef void confine(self, reservation)
