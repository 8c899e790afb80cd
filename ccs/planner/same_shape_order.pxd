cimport cython

from ccs.planner.booked_slot cimport BookedSlot
from ccs.planner.plan cimport Plan
from ccs.planner.profile cimport i64
from ccs.planner.slot_search cimport SlotSearch
from ccs.planner.user_turns cimport UserTurns

cdef i64 FOREVER


@cython.final
cdef class SameShapeOrder:
    cdef Plan _plan
    cdef dict _lines

    @cython.locals(plan=Plan, turns=UserTurns, is_far=bint, line=list, position=Py_ssize_t)
    cpdef bint put_in_order(self, SlotSearch search, i64 now, bint may_move_firm) except -1
    @cython.locals(line=list, position=Py_ssize_t)
    cpdef void take_back(self, SlotSearch search)
    @cython.locals(plan=Plan, is_out_of_order=bint, elder=SlotSearch, younger=SlotSearch, each=SlotSearch)
    cdef bint _exchange(self, list line, Py_ssize_t position, Py_ssize_t step, bint may_move_firm) except -1
    @cython.locals(plan=Plan, early=BookedSlot, late=BookedSlot)
    cdef bint _is_out_of_order(self, SlotSearch elder, SlotSearch younger) except -1
