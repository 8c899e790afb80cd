cimport cython

from ccs.planner.booked cimport Booked, Move
from ccs.planner.plan cimport Plan

cdef object _RUNNING, _BLOCKED


@cython.locals(booked=Booked, renewed=set, moved=dict)
cdef void _take_slots(cycle, Plan plan, agreement, list arrivals)
cdef Move _move(now, old, new, lead, list arrivals)
