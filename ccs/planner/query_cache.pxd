cimport cython

from ccs.planner.slot_query cimport SlotQuery


@cython.final
cdef class QueryCache:
    cdef readonly dict searches, by_search, shortest, uncounted
    cdef public object latest
    cdef dict _counted
    cdef object _shared, _recent

    cpdef void count(self, request, SlotQuery query)
    cpdef void forget(self, request, bint is_waiting)
