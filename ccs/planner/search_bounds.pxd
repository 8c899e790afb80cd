cimport cython

from ccs.planner.fit cimport Vector
from ccs.planner.profile cimport Changes, i64

cdef i64 FOREVER
cdef size_t _MOST_GAPS


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class _Bound:
    cdef i64 since, until, length
    cdef Vector vector


@cython.final
cdef class Bounds:
    cdef readonly Changes changes
    cdef size_t _gaps
    cdef list _bounds
    cdef Py_ssize_t _most
    cdef object __weakref__

    @cython.locals(index=Py_ssize_t, skipped=i64, bound=_Bound, is_of_use=bint)
    cdef _Bound best(self, Vector vector, i64 length, i64 after, i64 latest)
    @cython.locals(bounds=list, index=Py_ssize_t, before=Py_ssize_t, bound=_Bound, new=_Bound)
    cdef void add(self, Vector vector, i64 length, i64 since, i64 until)
    @cython.locals(changes=Changes, bound=_Bound, start=i64, end=i64, reaches_gap=i64)
    cdef void _follow_gaps(self)


cdef class Search:
    cdef readonly Vector vector
    cdef readonly object candidates
    cdef Bounds _own, _shared
    cdef readonly tuple shares
    cdef readonly list claims
    cdef object __weakref__

    @cython.locals(own=_Bound, bound=_Bound, is_new=bint, since=i64, known=i64, start=i64, until=i64)
    cpdef i64 find(self, i64 length, i64 after, i64 latest) except? -1
    cpdef i64 scan(self, i64 length, i64 after, i64 latest) except? -1
    cpdef void take(self, i64 start, i64 end)
