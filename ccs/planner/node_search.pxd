cimport cython

from ccs.planner.envelope cimport Envelope
from ccs.planner.fit cimport Fit, Vector
from ccs.planner.node_choice cimport Room, choose, room_of, shortfall, shortlist
from ccs.planner.profile cimport Changes, Profile, i64
from ccs.planner.search_bounds cimport Bounds, Search

cdef i64 FOREVER, _BITS


@cython.final
cdef class _Heap:
    cdef i64[::1] _keys
    cdef Py_ssize_t size

    cdef i64 first(self) except? -1
    @cython.locals(index=Py_ssize_t)
    cdef void push(self, i64 key)
    @cython.locals(index=Py_ssize_t, child=Py_ssize_t, first=i64, last=i64)
    cdef i64 pop(self) except? -1


@cython.final
cdef class _Group:
    cdef Py_ssize_t first
    cdef readonly list profiles
    cdef Envelope _envelope

    cdef i64 not_before(self, i64 amount, i64 length, i64 after, i64 latest) except? -1
    cdef list visit(self)


@cython.final
cdef class Candidates:
    cdef readonly list fits
    cdef readonly bint one_pool, is_whole
    cdef readonly i64 least_cpus, most_cpus
    cdef readonly Changes changes
    cdef readonly Bounds bounds
    cdef _Heap heap
    cdef dict _groups
    cdef readonly dict ranks
    cdef object __weakref__


cdef class NodeSearch(Search):
    cdef Candidates _candidates
    cdef object _caps
    cdef list _chosen, _groups
    cdef Room _taken
    cdef bint _is_alone, _is_capped
    cdef i64 _least, _least_each, _wanted

    cpdef i64 scan(self, i64 length, i64 after, i64 latest) except? -1
    @cython.locals(room=Room, taken=Room, shares=list)
    cpdef void take(self, i64 start, i64 end)
    @cython.locals(vector=Vector, fits=list, group=_Group, profile=Profile, fit=Fit, offset=Py_ssize_t, found=i64, start=i64, room=Room)
    cdef i64 _scan_pools(self, i64 length, i64 after, i64 latest) except? -1
    @cython.locals(fit=Fit, room=Room)
    cdef Room _room_on_shared_gpu(self, i64 start, i64 end)
    @cython.locals(tasks=i64, most=i64, nodes=i64)
    cdef Room _room_for_all(self, Fit fit)
    @cython.locals(vector=Vector, fits=list, heap=_Heap, groups=dict, group=_Group, profile=Profile, rooms=dict, room=Room, old=Room, offset=i64, start=i64, first=i64, key=i64, delay=i64, rank=i64, missing=i64, had=i64, ample=i64, found=list, is_last=bint, is_settled=bint)
    cdef i64 _sweep(self, i64 length, i64 after, i64 latest) except? -1
    @cython.locals(vector=Vector, room=Room, end=i64, change=i64, until=i64, grows=i64, nodes=i64, each=i64, can_grow=bint)
    cdef Room _room(self, Fit fit, i64 rank, i64 length, i64 start, i64 after, i64 latest)
