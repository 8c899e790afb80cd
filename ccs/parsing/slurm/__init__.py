"""Slurm's options and `#SBATCH` lines, translated into the SDK's keywords.

A job that was written for Slurm also expects Slurm's variables and commands. `job_wrapper` sets the
variables, and `install` writes the programs that lead to `ccs.compat.slurm`.
"""
