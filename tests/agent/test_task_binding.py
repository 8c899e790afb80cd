"""Slurm's options for binding, on a node of 2 sockets with 2 cores, 4 threads and a GPU each."""

import pytest

from ccs import InvalidInput
from ccs.agent.node.hardware import Hardware
from ccs.agent.node.task_binding import bind
from ccs.model.layout import Layout
from ccs.parsing.slurm.binding import binding_of
from ccs.parsing.slurm.options import SRUN
from ccs.rpc.internal.work_pb2 import Seat
from ccs.rpc.v1 import tasks_pb2 as pb

# As Linux numbers them: first one thread of each core, and then the others.
LAYOUT = Layout(cores=(0, 1, 2, 3) * 2, domains=(0, 0, 1, 1) * 2, gpu_domains=(1, 0))
HARDWARE = Hardware(tuple(range(8)), (), layout=LAYOUT)


def bound(line, tasks, places=range(8), of_job=range(8)):
    rules = binding_of(SRUN.read(line.split())[0])
    step = pb.RunTasksRequest(binding=pb.Binding(**rules.binding._asdict()))
    for task in range(tasks):
        cpus = rules.cpus[task % len(rules.cpus)] if rules.cpus else ()
        step.tasks.add(host_cpus=cpus, gpus=rules.gpus_of(task, [0, 1]))
    share = pb.StepShare(cpus=places, gpus=[0, 1])
    return bind(HARDWARE, Seat(cores=of_job, gpus=[0, 1]), share, step)


def as_digits(groups):
    return " ".join("".join(map(str, sorted(group))) for group in groups)


@pytest.mark.parametrize(
    ("line", "cpus"),
    [
        ("", "04 15 26 37"),
        ("", "0145 2367"),
        ("--hint=nomultithread", "01 23"),
        ("--threads-per-core=1", "0 1 2 3"),
        ("--cpu-bind=threads", "0 2"),
        ("--cpu-bind=verbose,cores", "04 04 15 15 26 26 37 37"),
        ("--cpu-bind=sockets", "0145 0145 2367 2367"),
        ("--cpu-bind=none", "01234567 01234567"),
        ("--cpu-bind=map_cpu:7*2,0x1", "7 7 1 7"),
        ("--cpu-bind=mask_cpu:0x3,c0", "01 67"),
        ("-m block:cyclic", "04 26 15 37"),
        ("-m block:fcyclic --hint=nomultithread", "02 13"),
    ],
)
def test_tasks_get_these_cpus(line, cpus):
    tasks, warning = bound(line, len(cpus.split()))
    assert (as_digits(it.cores for it in tasks), warning) == (cpus, "")


@pytest.mark.parametrize(
    ("line", "gpus"),
    [
        ("", "01 01"),
        ("--gpu-bind=closest", "1 1 0 0"),
        ("--ntasks-per-gpu=2", "0 0 1 1"),
        ("--ntasks-per-gpu=2 --gpu-bind=none", "01 01"),
        ("--gpu-bind=verbose,single:1", "0 1 0 1"),
        ("--gpu-bind=map_gpu:1,0", "1 0"),
        ("--gpu-bind=mask_gpu:0x3,0x2", "01 1"),
    ],
)
def test_tasks_get_these_gpus(line, gpus):
    assert as_digits(it.gpus for it in bound(line, len(gpus.split()))[0]) == gpus


def test_an_exact_step_takes_whole_cores_or_one_thread_of_each():
    assert as_digits(it.cores for it in bound("", 2, places=[0, 1])[0]) == "0 4"
    assert as_digits(it.cores for it in bound("--ntasks-per-core=1", 2, [0, 1])[0]) == "0 1"


@pytest.mark.parametrize(
    ("line", "warning"),
    [("--hint=nomultithread", "4 threads share 2 cores"), ("--ntasks-per-socket=2", "a socket")],
)
def test_a_wish_that_the_jobs_cpus_cannot_meet_is_told(line, warning):
    assert warning in bound(line, 4, places=range(4), of_job=[0, 1, 4, 5])[1]


def test_a_cpu_outside_the_job_is_refused():
    with pytest.raises(InvalidInput, match="CPU 7, and the job has only 0,4"):
        bound("--cpu-bind=map_cpu:7", 1, places=[0, 1], of_job=[0, 4])
