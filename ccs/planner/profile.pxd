cimport cython

from libc.stdint cimport int64_t

ctypedef int64_t i64

cdef i64 FOREVER
cdef int _BLOCK


@cython.final
cdef class _Block:
    cdef int size
    cdef i64 times[32]
    cdef i64 free[32]

    @cython.locals(low=int, high=int, middle=int)
    cdef inline int step_at(self, i64 instant) noexcept
    @cython.locals(to=int)
    cdef inline void insert(self, int step, i64 instant, i64 free) noexcept
    @cython.locals(to=int)
    cdef inline void delete(self, int step) noexcept
    @cython.locals(later=_Block, kept=int, step=int)
    cdef _Block split(self)


@cython.final
cdef class Profile:
    cdef list _blocks
    cdef int _latest
    cdef object __weakref__

    @cython.locals(block=_Block)
    cpdef void clear(self)
    @cython.locals(first=int, index=int, step=int, block=_Block)
    cpdef void add(self, i64 start, i64 end, i64 amount)
    @cython.locals(index=int, step=int, block=_Block, least=i64)
    cpdef i64 least(self, i64 start, i64 end) except? -1
    @cython.locals(index=int, step=int, block=_Block, blocks=list, start=i64, checked=i64, end=i64)
    cpdef i64 earliest(self, i64 amount, i64 length, i64 after, i64 latest) except? -1
    @cython.locals(first=int, index=int, step=int, block=_Block)
    cpdef i64 first_short(self, i64 amount, i64 after) except? -1
    @cython.locals(step=int, block=_Block)
    cpdef list steps(self)
    @cython.locals(low=int, high=int, middle=int, block=_Block)
    cdef int _index_at(self, i64 instant) except -1
    @cython.locals(step=int, block=_Block, later=_Block)
    cdef int _cut(self, int index, i64 instant) except -1
    @cython.locals(block=_Block, before=_Block)
    cdef void _join(self, int index, int step)
