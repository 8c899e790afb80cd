cimport cython

from ccs.planner.profile cimport Profile, i64

cdef i64 FOREVER


cdef class SharedUse(Profile):
    cdef readonly Profile count
    cdef str name

    @cython.locals(since=i64, until=i64)
    cpdef void add(self, i64 start, i64 end, i64 amount)
    @cython.locals(since=i64)
    cpdef list unused(self, i64 start, i64 end)


cdef class NodeCount(Profile):
    cdef object _uses

    @cython.locals(use=SharedUse, since=i64, joins=i64)
    cpdef tuple in_use(self, i64 instant)


@cython.locals(profile=Profile, amount=i64)
cpdef dict first_shortages(list claims, i64 start, i64 end)
