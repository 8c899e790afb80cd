"""Slurm's commands as a translation onto the SDK, and the ways to move over from Slurm.

Each command is a module with a `main`, which `commands.run` calls. Programs parse what these
print, so stdout holds only Slurm's words, in Slurm's layout; all that ccs adds goes to stderr.
The options of sbatch, srun and salloc are read in `ccs.parsing.slurm`.
"""
