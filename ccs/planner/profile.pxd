cimport cython

from libc.stdint cimport int64_t

ctypedef int64_t i64

cdef i64 FOREVER
cdef int _BLOCK


cdef class Changes:
    cdef bint was_booked, was_freed
    cdef readonly size_t gaps
    cdef i64 starts[64]
    cdef i64 ends[64]

    @cython.final
    @cython.locals(last=size_t)
    cdef void note(self, i64 start, i64 end, i64 amount)


@cython.final
cdef class Block:
    cdef int size
    cdef i64 times[64]
    cdef i64 free[64]

    @cython.locals(low=int, high=int, middle=int)
    cdef inline int step_at(self, i64 instant) noexcept
    @cython.locals(to=int)
    cdef inline void insert(self, int step, i64 instant, i64 free) noexcept
    @cython.locals(to=int)
    cdef inline void delete(self, int step) noexcept
    @cython.locals(later=Block, kept=int, step=int)
    cdef Block split(self)


cdef class Profile:
    cdef Block first
    cdef int _latest, _more
    cdef bint was_freed
    cdef list blocks
    cdef public Changes changes, group
    cdef object __weakref__

    cpdef void clear(self)
    @cython.locals(first=int, index=int, step=int, block=Block)
    cpdef void add(self, i64 start, i64 end, i64 amount)
    @cython.locals(index=int, step=int, block=Block, least=i64)
    cpdef i64 least(self, i64 start, i64 end) except? -1
    @cython.locals(index=int, step=int, block=Block, later=Block, start=i64, checked=i64, end=i64)
    cpdef i64 earliest(self, i64 amount, i64 length, i64 after, i64 latest) except? -1
    @cython.locals(index=int, step=int, block=Block)
    cpdef i64 first_short(self, i64 amount, i64 start, i64 end=*) except? -1
    @cython.locals(step=int, block=Block)
    cpdef list steps(self)
    @cython.final
    cdef void _note(self, i64 start, i64 end, i64 amount)
    @cython.final
    @cython.locals(low=int, high=int, middle=int, block=Block)
    cdef int _index_at(self, i64 instant) except -1
    @cython.final
    @cython.locals(step=int, block=Block, later=Block)
    cdef int _cut(self, int index, i64 instant) except -1
    @cython.final
    @cython.locals(block=Block, before=Block)
    cdef void _join(self, int index, int step)
