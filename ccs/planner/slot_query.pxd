cimport cython

from ccs.planner.booked_slot cimport BookedSlot
from ccs.planner.profile cimport i64
from ccs.planner.search_bounds cimport Search

cdef i64 FOREVER


cdef class SlotQuery:
    cdef readonly object demand, meters
    cdef readonly Search search
    cdef readonly i64 duration, overhead, length
    cdef public bint is_moldable, takes_first_chance
    cdef object __weakref__

    cpdef BookedSlot best(self, i64 after, i64 latest, i64 end_by)


@cython.locals(start=i64, slot=BookedSlot)
cpdef BookedSlot earliest(Search search, i64 length, i64 after, i64 latest)
