"""The commands that replay workloads, and `ccs export`, which writes one."""
