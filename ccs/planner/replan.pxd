cimport cython

from ccs.planner.booked_slot cimport BookedSlot
from ccs.planner.plan cimport Plan
from ccs.planner.profile cimport i64
from ccs.planner.query_cache cimport QueryCache
from ccs.planner.same_shape_order cimport SameShapeOrder
from ccs.planner.search_bounds cimport Search
from ccs.planner.slot_query cimport SlotQuery
from ccs.planner.slot_search cimport SlotSearch, search_for
from ccs.planner.pass_cursor cimport PassCursor

cdef i64 FOREVER, HORIZON, _FEW
cdef object RUNNING


@cython.final
cdef class ReplanPass:
    cdef readonly Plan plan
    cdef readonly PassCursor cursor
    cdef readonly i64 now, wake_at
    cdef public i64 valid_until
    cdef readonly dict blocked
    cdef readonly bint lift, has_moved, is_paused
    cdef Py_ssize_t _scanned, _stopped_at, _steps_left
    cdef set _overtaken
    cdef dict _parents_end
    cdef SameShapeOrder _same_shape
    cdef object _only, _must_pause

    @cython.locals(plan=Plan, search=SlotSearch, slot=BookedSlot, same_shape=SameShapeOrder)
    cdef void _step(self, bint may_move_firm)
    @cython.locals(now=i64, after=i64, slot=BookedSlot)
    cdef BookedSlot _earliest(self, SlotSearch search)
    @cython.locals(plan=Plan, old=BookedSlot, new=BookedSlot, query=SlotQuery, can_reshape=bint, after=i64, latest=i64, end_by=i64)
    cdef void _move_up(self, SlotSearch search)
    @cython.locals(after=i64)
    cdef i64 _after(self, SlotSearch search) except? -1
    @cython.locals(after=i64)
    cdef i64 _not_before(self, SlotSearch search) except? -1
    @cython.locals(plan=Plan, undone=list)
    cpdef bint resume(self, list order, i64 now) except -1
    @cython.locals(cursor=PassCursor)
    cpdef void reach(self, request)
    @cython.locals(plan=Plan, cursor=PassCursor, by_search=dict, searches=list, position=Py_ssize_t)
    cpdef void reach_starts(self)
    cpdef void advance(self, i64 steps)
    @cython.locals(cache=QueryCache)
    cdef bint _may_have_starts(self, Search search) except -1
    cdef bint _pauses(self) except -1
    @cython.locals(plan=Plan, cache=QueryCache, search=SlotSearch)
    cdef bint _count_new_requests(self) except -1
    @cython.locals(search=SlotSearch, query=SlotQuery, now=i64, after=i64)
    cdef bint _could_start(self, request) except -1
    @cython.locals(plan=Plan, cursor=PassCursor, overtaken=set, search=SlotSearch, goal=Search, resources=Search)
    cdef void _overtake(self, target)
    cdef Search _resources_of(self, SlotSearch search)
    @cython.locals(plan=Plan, slot=BookedSlot, other=Search, end=i64)
    cdef bint _is_over_in_time(self, SlotSearch search) except -1
