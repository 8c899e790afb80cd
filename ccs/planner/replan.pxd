cimport cython

from ccs.planner.booked cimport Booked
from ccs.planner.frontier cimport Frontier
from ccs.planner.likes cimport Likes
from ccs.planner.need cimport Need
from ccs.planner.plan cimport Plan
from ccs.planner.profile cimport i64
from ccs.planner.wants cimport Shape, Wants

cdef i64 FOREVER, HORIZON, _FEW
cdef object BLOCKED, PLANNED, RUNNING


@cython.final
cdef class Pass:
    cdef readonly Plan plan
    cdef readonly list order
    cdef readonly i64 now, wake_at
    cdef readonly dict blocked
    cdef readonly bint has_moved
    cdef bint _lift, _owns_order, _repeatable
    cdef Py_ssize_t _next, _scanned, _hindrance
    cdef i64 _started, _until
    cdef set _visited, _not_now, _overtaken
    cdef dict _frontiers, _found, _parents_end
    cdef Likes _likes
    cdef object _only

    @cython.locals(plan=Plan, done=list)
    cpdef bint resume(self, list order, i64 now) except -1
    cpdef void reach(self, request)
    cpdef void reach_all(self, list requests)
    cpdef void reach_ordinary(self)
    @cython.locals(plan=Plan, position=Py_ssize_t)
    cpdef void reach_starts(self)
    cpdef void make_firm(self, request)
    cdef bint _awaits_turn(self, id) except -1
    @cython.locals(wants=Wants, shortest=dict)
    cdef bint _may_have_starts(self, set too_large) except -1
    @cython.locals(plan=Plan, shape=Shape)
    cdef bint _could_start(self, request, set too_large) except -1
    cpdef void advance(self, i64 steps)
    cdef _step_ahead(self)
    @cython.locals(shape=Shape)
    cdef _step(self)
    @cython.locals(plan=Plan, start=i64)
    cdef void _place(self, request, Shape shape)
    @cython.locals(shape=Shape)
    cdef void _move_up(self, request)
    @cython.locals(frontier=Frontier)
    cdef void _left_a_gap(self, i64 start, i64 end)
    @cython.locals(plan=Plan)
    cdef Shape _shape_of(self, request)
    @cython.locals(frontier=Frontier, now=i64, length=i64, latest=i64, due=i64, start=i64)
    cdef i64 _start_of_shape(self, request, Shape shape) except? -1
    @cython.locals(plan=Plan, need=Need, old=Booked, now=i64, length=i64, latest=i64, due=i64, end_by=i64, start=i64, is_lifted=bint)
    cdef void _move_shape_up(self, request, Shape shape)
    @cython.locals(overtaken=set, goal=Shape, shape=Shape, is_lifted=bint)
    cdef void _overtake(self, target)
    cdef void _bring_forward(self, Py_ssize_t position)
    @cython.locals(plan=Plan, need=Need, booked=Booked, start=i64, end=i64)
    cdef bint _is_over_in_time(self, request, Shape shape) except -1
    @cython.locals(frontier=Frontier)
    cdef Frontier _frontier(self, Need need)
    cdef i64 _due_at(self, request) except? -1
