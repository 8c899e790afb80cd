"""Parsl apps on a block of two nodes, whose workers srun starts."""

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.launchers import SrunLauncher
from parsl.providers import SlurmProvider


@parsl.python_app
def square(number):
    import os

    return number**2, os.environ["SLURM_JOB_NODELIST"]


provider = SlurmProvider(nodes_per_block=2, walltime="00:05:00", launcher=SrunLauncher())
# All on this host. On a cluster, leave the address out.
executor = HighThroughputExecutor(provider=provider, address="127.0.0.1", max_workers_per_node=1)
with parsl.load(parsl.Config([executor])):
    squares, nodes = zip(*[app.result() for app in map(square, range(10))], strict=True)
    print(sum(squares), *set(nodes))
