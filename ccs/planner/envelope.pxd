cimport cython

from ccs.planner.profile cimport Block, Changes, Profile, i64

cdef i64 FOREVER
ctypedef (i64, i64, i64) Rectangle

cdef int _MOST, _MOST_BLOCKS, _VISIT


@cython.final
cdef class Steps:
    cdef i64 times[256]
    cdef i64 free[256]


@cython.final
cdef class Envelope(Changes):
    cdef list _profiles
    cdef Steps _steps
    cdef int _size, _visits_left
    cdef i64 _starts[128]
    cdef i64 _ends[128]
    cdef i64 _amounts[128]

    @cython.locals(start=i64, index=int)
    cpdef i64 not_before(self, i64 amount, i64 length, i64 after, i64 latest) except? -1
    cpdef void note_visit(self)
    @cython.locals(profile=Profile, is_new=bint, work=int)
    cdef void _update(self)
    @cython.locals(steps=Steps, block=Block, size=int, step=int, first=int, last=int, amount=i64)
    cdef int _add_profile(self, Profile profile) except -1
    @cython.locals(place=int, kept=int, index=int, last=i64, most=i64, other=Rectangle)
    cdef void _add(self, i64 start, i64 end, i64 amount) noexcept
