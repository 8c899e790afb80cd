cimport cython

from ccs.planner.fit cimport Fit, Vector
from ccs.planner.profile cimport i64

cdef i64 FOREVER


@cython.final
@cython.no_gc
@cython.freelist(256)
cdef class Room:
    cdef readonly Fit fit
    cdef readonly i64 rank, nodes, each, tasks


@cython.locals(room=Room)
cpdef Room room_of(Fit fit, i64 rank, i64 nodes, i64 each, i64 tasks)
@cython.locals(room=Room, kept=list, costs=list, counted=dict)
cpdef list shortlist(list rooms, caps)
@cython.locals(room=Room, most=i64, nodes=i64, tasks=i64, key=i64, taken=i64, counted=list)
cdef i64 _shortfall_under(cap, list rooms, Vector vector) except? -1
cpdef i64 shortfall(list rooms, Vector vector, caps) except? -1
@cython.locals(attempt=int, room=Room, key=i64, keyed=list, ordered=list)
cpdef list choose(list rooms, Vector vector, i64 wanted, caps)
@cython.locals(room=Room, taken=i64)
cdef list _fill(list rooms, i64 tasks)
@cython.locals(room=Room, nodes=i64, tasks=i64, chosen=list, keyed=list)
cdef list _spread(list rooms, Vector vector)
