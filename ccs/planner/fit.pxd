cimport cython

from ccs.planner.profile cimport Profile, i64

cdef i64 FOREVER


cdef class Fit:
    cdef Profile _cpus
    cdef i64 _node_cpus
    cdef readonly bint has_one_share
    cdef readonly object pool, most

    cpdef i64 earliest(self, i64 nodes, i64 tasks_each, i64 length, i64 after, i64 latest) except? -1


cdef class WholeFit(Fit):
    cpdef i64 earliest(self, i64 nodes, i64 tasks_each, i64 length, i64 after, i64 latest) except? -1


cdef class SharedFit(Fit):
    cdef Profile _memory
    cdef i64 _cpus_per_task, _gpus, _memory_mib, _node_mib, _per_cpu
    cdef tuple _gpu_kinds, _gpu_profiles

    @cython.locals(cpus=i64, start=i64)
    cpdef i64 earliest(self, i64 nodes, i64 tasks_each, i64 length, i64 after, i64 latest) except? -1
    cdef i64 _memory_for(self, i64 cpus) except? -1
    @cython.locals(profile=Profile)
    cdef list _free_gpus(self, i64 start, i64 end)
    @cython.locals(profile=Profile, total=i64, more_at=i64, free=i64)
    cdef i64 _gpus_not_before(self, i64 length, i64 start, i64 latest) except? -1
