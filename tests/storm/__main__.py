"""`python -m tests.storm 17` tells the story of a seed, and `1-10000` tries so many."""

import argparse
import sys
from collections import Counter
from functools import partial

from tests.storm.bugs import BUGS
from tests.storm.run import run, workers


def main():
    parser = argparse.ArgumentParser("python -m tests.storm", description=__doc__)
    parser.add_argument("seeds", type=_seeds, help="one seed, or FIRST-LAST")
    parser.add_argument("--messages", action="store_true", help="put them into the story")
    parser.add_argument("--counts", action="store_true", help="say how often each thing happened")
    parser.add_argument("--bug", choices=BUGS, help="plant this first")
    parser.add_argument("--processes", type=int, default=1, metavar="N")
    options = parser.parse_args()
    seeds, failures, seen = options.seeds, 0, Counter()
    one = partial(run, bug=options.bug, is_traced=options.messages)
    with workers(options.processes) as pool:
        for tried, outcome in enumerate(pool.map(one, seeds, chunksize=10), 1):
            failures += bool(outcome.failure)
            seen += outcome.seen
            if len(seeds) == 1:
                print(outcome.text)
            elif outcome.failure:
                print(f"Seed {outcome.seed}: {outcome.failure.splitlines()[-1]}", flush=True)
            if tried % 500 == 0 and tried < len(seeds):
                print(f"{failures:,} of {tried:,} have failed so far.", flush=True)
    for what, number in sorted(seen.items()) if options.counts else ():
        print(f"{number:>9,}  {what}")
    print(f"{failures:,} of {len(seeds):,} failed.")
    return bool(failures)


def _seeds(text):
    first, _, last = text.partition("-")
    return range(int(first), int(last or first) + 1)


sys.exit(main())
