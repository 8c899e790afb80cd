cimport cython

from ccs.planner.node_search cimport NodeSearch
from ccs.planner.profile cimport Profile, i64
from ccs.planner.search_bounds cimport Search

cdef i64 FOREVER


cdef class MeteredSearch(Search):
    cdef NodeSearch _nodes
    cdef tuple _meters
    cdef bint _shares_nodes
    cdef list _least, _counted

    @cython.locals(caps=list, nodes=NodeSearch, start=i64, last=i64, found=i64)
    cpdef i64 scan(self, i64 length, i64 after, i64 latest) except? -1
    cpdef void take(self, i64 start, i64 end)
    @cython.locals(profile=Profile, amount=i64, after=i64)
    cdef i64 _meters_free(self, i64 length, i64 start, i64 latest) except? -1
    cdef _claim(self, NodeSearch nodes, i64 start, i64 end)
