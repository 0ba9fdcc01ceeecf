"""`python -m tests.properties [FIRST] STOP` checks a range of random instances, and prints the worst measurements."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd

from tests.properties.checks import LIMITS
from tests.properties.test_random_instances import measure_in_subprocess

if __name__ == "__main__":
    seeds = range(*map(int, sys.argv[1:]))
    rows = {}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        for seed, row in zip(seeds, pool.map(measure_in_subprocess, seeds), strict=True):
            rows[seed] = row
            print(seed, {name: round(value, 4) for name, value in row.items()}, flush=True)
    table = pd.DataFrame.from_dict(rows, orient="index")
    failures = table.gt(pd.Series(LIMITS)[table.columns]).sum()
    print(pd.DataFrame({"count": table.count(), "worst": table.max(), "seed": table.idxmax(), "failures": failures}))
    sys.exit(int(failures.any()))
