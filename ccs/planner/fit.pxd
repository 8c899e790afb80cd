cimport cython

from ccs.planner.profile cimport Profile, i64

cdef i64 FOREVER, WHOLE
cdef object GPUS, Share, _new


@cython.final
@cython.no_gc
cdef class Amount:
    cdef readonly i64 fixed, per_cpu

    cdef inline i64 of(self, i64 cpus, i64 capacity, i64 node_cpus) except? -1
    cdef inline i64 most_cpus(self, i64 free, i64 capacity, i64 node_cpus) except? -1


@cython.final
@cython.no_gc
cdef class Vector:
    cdef readonly i64 nodes, tasks, tasks_per_node, most_each, gpus, gpu_part, gpu_memory_mib
    cdef readonly i64 cpus_per_task
    cdef readonly bint cpus_follow_gpus, spares_gpus, may_strand
    cdef readonly tuple declared, resources
    cdef readonly list amounts

    @cython.locals(index=Py_ssize_t, own=Amount, theirs=Amount)
    cpdef bint is_within(self, Vector other) except -1


@cython.final
cdef class Supply:
    cdef readonly Profile only
    cdef readonly i64 capacity, spare, floor
    cdef readonly Py_ssize_t index
    cdef readonly list profiles
    cdef public list parts

    @cython.locals(total=i64, profile=Profile)
    cdef i64 least(self, Vector vector, i64 start, i64 end) except? -1
    cdef inline i64 level(self, Vector vector, i64 amount) noexcept
    @cython.locals(found=i64, more=i64, more_at=i64, profile=Profile)
    cdef i64 not_before(self, Vector vector, i64 amount, i64 length, i64 after, i64 latest) except? -1


@cython.final
cdef class Fit:
    cdef readonly bint is_whole
    cdef readonly i64 node_cpus, node_gpus, kept_cpus, gpu_cpus
    cdef public i64 most_nodes
    cdef readonly Profile cpus
    cdef readonly list gpus, supplies, with_spare
    cdef readonly object pool, name

    @cython.locals(thousandths=i64)
    cpdef i64 cpus_per_task(self, Vector vector) except? -1
    @cython.locals(cpus=i64, free=i64, supply=Supply, amount=Amount)
    cpdef i64 tasks_each(self, Vector vector, i64 start, i64 end) except? -1
    cpdef i64 most_tasks(self, Vector vector) except? -1
    cpdef i64 nodes_free(self, i64 start, i64 end) except? -1
    @cython.locals(cpus=i64, later=i64, amount=i64, supplies=list, index=Py_ssize_t, agreed=Py_ssize_t, supply=Supply)
    cdef i64 earliest(self, Vector vector, i64 nodes, i64 each, i64 length, i64 start, i64 latest) except? -1
    @cython.locals(cpus=i64, until=i64, amount=i64, supply=Supply, profile=Profile)
    cdef i64 lasts_until(self, Vector vector, i64 nodes, i64 each, i64 start, i64 end) except? -1
    @cython.locals(cpus=i64)
    cdef take(self, Vector vector, i64 nodes, i64 tasks, i64 start, i64 end, bint is_capped)
    @cython.locals(supply=Supply)
    cdef void add_claims(self, share, Vector vector, list to)
    @cython.locals(cpus=i64, free=i64, supply=Supply, amount=Amount)
    cdef i64 _usual_cpus(self, Vector vector, i64 kept, i64 start, i64 end) except? -1
    @cython.locals(supply=Supply)
    cpdef lacks(self, Vector vector, i64 start, i64 end)
    cdef inline list _supplies(self, Vector vector)
    @cython.locals(amount=Amount)
    cdef i64 _amount(self, Vector vector, Supply supply, i64 cpus) except? -1
