"""Speed and memory beside peers. `python -m benchmarks` prints the table of docs/performance.md."""
