cimport cython


@cython.final
cdef class Line:
    cdef dict _requests
    cdef long long _last_id
    cdef bint _is_sorted

    cpdef void add(self, request)
    cpdef void remove(self, request)
