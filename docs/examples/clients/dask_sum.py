"""A Dask cluster whose workers are jobs. Arguments are further options for sbatch."""

import sys

from dask.distributed import Client
from dask_jobqueue import SLURMCluster

if __name__ == "__main__":
    with (
        SLURMCluster(
            cores=1,
            memory="1GB",
            walltime="00:05:00",
            job_extra_directives=sys.argv[1:],
            # All on this host. On a cluster, leave these out.
            scheduler_options={"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"],
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        print(client.submit(sum, client.map(pow, range(100), [2] * 100)).result())
        cluster.scale(jobs=0)
