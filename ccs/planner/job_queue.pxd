cimport cython


@cython.final
cdef class JobQueue:
    cdef dict _requests
    cdef long long _last_id
    cdef public long long promised_until
    cdef bint _is_sorted

    cpdef void add(self, request)
    cpdef void remove(self, request)
