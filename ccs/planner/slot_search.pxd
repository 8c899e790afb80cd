cimport cython

from ccs.planner.booked_slot cimport BookedSlot
from ccs.planner.plan cimport Plan
from ccs.planner.profile cimport i64
from ccs.planner.query_cache cimport QueryCache
from ccs.planner.slot_query cimport SlotQuery, earliest
from ccs.planner.user_turns cimport UserTurns

cdef i64 FOREVER, HORIZON


@cython.final
cdef class SlotSearch:
    cdef readonly object request, id
    cdef Plan _plan
    cdef SlotQuery _query
    cdef object _inside
    cdef readonly bint has_parents
    cdef bint _is_reserved, _is_window, _is_tentative
    cdef i64 _asked, _since, _deadline

    @cython.locals(cache=QueryCache, last=SlotSearch)
    cpdef SlotQuery query(self)
    @cython.locals(plan=Plan, after=i64)
    cpdef i64 not_before(self) except? -1
    cpdef i64 first_chance(self, i64 now) except? -1
    cpdef bint can_be_deferred(self) except -1
    @cython.locals(plan=Plan, turns=UserTurns, patience=i64, is_promised=bint)
    cpdef i64 due(self, i64 now) except? -1
    @cython.locals(turns=UserTurns)
    cdef i64 _least_slack(self) except? -1
    @cython.locals(due=i64, gap=i64, slot=BookedSlot)
    cpdef BookedSlot patiently(self, i64 now, i64 after, i64 latest, i64 end_by)
    @cython.locals(slot=BookedSlot)
    cdef BookedSlot _at_once(self, i64 now, i64 after, i64 end_by)
    @cython.locals(query=SlotQuery, slot=BookedSlot)
    cpdef BookedSlot best(self, i64 after, i64 latest, i64 end_by)
    @cython.locals(plan=Plan, slot=BookedSlot, end=i64)
    cdef BookedSlot _best_inside(self, SlotQuery query, i64 after, i64 latest, i64 end_by)
    cdef BookedSlot _best_window(self, SlotQuery query, i64 after, i64 latest, i64 end_by)


@cython.locals(search=SlotSearch)
cpdef SlotSearch search_for(Plan plan, request)
