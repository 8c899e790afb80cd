"""GPUs in use by strangers. The driver is a stand-in, and the processes are real."""

import os
from types import SimpleNamespace

import pynvml

from ccs.agent.node.gpus import in_foreign_use
from ccs.mapper import Mapper
from ccs.model.machine import Gpu, Island, Node, Partition
from ccs.model.schedule import Booking, Schedule
from ccs.model.slot import Share, Slot


def test_only_a_process_outside_all_jobs_makes_a_gpu_busy(rig, monkeypatch):
    (job,) = rig.pids(rig.start("echo $$; sleep 600"), 1)
    users = {"GPU-a": [], "GPU-b": [job], "GPU-c": [job, os.getpid()]}
    driver = {
        "nvmlInit": lambda: None,
        "nvmlShutdown": lambda: None,
        "nvmlDeviceGetHandleByUUID": users.get,
        "nvmlDeviceGetComputeRunningProcesses": lambda pids: [SimpleNamespace(pid=p) for p in pids],
    }
    for name, function in driver.items():
        monkeypatch.setattr(pynvml, name, function)
    assert in_foreign_use(list(users)) == [2]


def test_the_mapper_hands_a_busy_gpu_out_last():
    gpu, busy = Gpu("t4", 1), {}
    island = Island("lab", (Partition("main"),), (Node("n1", "main", 4, 4, (gpu,) * 3),))
    mapper = Mapper(island, busy)
    busy["n1"] = {0}
    slot = Slot(0, 10, (Share("n1", 1, 1, 1, 1, (gpu,)),))
    verdict = mapper.verify(
        Schedule(bookings=[Booking(id, "main", slot, True) for id in (1, 2, 3)])
    )
    assert [verdict.placements[id][0].gpus for id in (1, 2, 3)] == [(1,), (2,), (0,)]
