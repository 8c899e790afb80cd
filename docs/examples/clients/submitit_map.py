"""An array of Python calls, through submitit."""

import submitit

executor = submitit.AutoExecutor(folder="logs", cluster="slurm")
executor.update_parameters(timeout_min=5, slurm_array_parallelism=2)
jobs = executor.map_array(pow, [2, 3, 4], [10, 2, 3])
print([job.result() for job in jobs])
