"""The kernel back end, against the XLA back end and the last release."""

import contextlib
import math
from statistics import geometric_mean

from bench.harness import Row, format_at_least, format_at_most, format_duration, format_rate, make_spec
from bench.problems import P1, make_lost_sales
from bench.release import CHECKOUT, RELEASE_NAME, extract_release, start_server

ROUNDS = 5
_STORES = [{"name": f"store {index}", "supplier": "warehouse", "demand": "poisson"} for index in range(5)]
_WAREHOUSE = {"kind": "network", "node": [{"name": "warehouse"}, *_STORES]}
_SARSA = {"kind": "sarsa", "trace_decay": 0.5, "learning_rate": 0.3}
JOBS = {  # problem, policy, replications, periods
    "Base stock, lost sales": (make_lost_sales(4, 19), {"kind": "base_stock", "level": 30}, 2**17, 1024),
    "(s,S) on P1": (P1, {"kind": "reorder_point", "reorder_point": 40, "order_up_to": 90}, 2**17, 1024),
    "Base stock, perishable": ({"kind": "perishable"}, {"kind": "base_stock", "level": 14}, 2**16, 1024),
    "Dual index": ({"kind": "dual_sourcing"}, {"kind": "dual_index", "expedite_level": 7, "level": 19}, 2**16, 1024),
    "A warehouse with 5 stores": (_WAREHOUSE, {"kind": "local_base_stock", "levels": [50] + [14] * 5}, 2**14, 1024),
    "Sarsa(λ) over levels": (P1, _SARSA, 2**14, 1024),
    "The same, over 60 periods": (P1, _SARSA, 2**18, 60),
    "DCB over levels, N = 3": (P1, {"kind": "residual_gradient", "credit_back": 3, "learning_rate": 0.3}, 2**13, 1024),
}


def measure_job(spec_table, release_directory):
    """Return the best time and the first call's overhead: on the kernel, on XLA, and in the release."""
    current_table = spec_table
    if spec_table["policy"]["kind"] in ("sarsa", "residual_gradient"):  # the release's learners start from zero
        current_table = spec_table | {"policy": spec_table["policy"] | {"initial_values": "zero"}}
    variants = (
        (CHECKOUT, current_table),
        (CHECKOUT, current_table | {"backend": "xla"}),
        (release_directory, spec_table),
    )
    with contextlib.ExitStack() as servers:
        jobs = [(servers.enter_context(start_server(directory)), variant) for directory, variant in variants]
        first, *later = ([run_spec(variant) for run_spec, variant in jobs] for _ in range(1 + ROUNDS))
    assert all(math.isclose(cost, first[0][1], rel_tol=1e-3) for _, cost in first), f"the costs differ: {first}"
    best_times = [min(seconds for seconds, _ in results) for results in zip(*later, strict=True)]
    return best_times, [seconds - best for (seconds, _), best in zip(first, best_times, strict=True)]


def generate_rows():
    """Yield each job's throughput and first-call overhead on the three variants, then the geometric means."""
    speedups = []
    overhead_ratios = []
    with extract_release() as release_directory:
        for name, job in JOBS.items():
            times, overheads = measure_job(make_spec(*job), release_directory)
            kernel, xla, release = (
                f"{format_rate(job[2] * job[3] / seconds, 'steps')}, first call +{format_duration(overhead)}"
                for seconds, overhead in zip(times, overheads, strict=True)
            )
            speedups.append(times[2] / times[0])
            overhead_ratios.append(overheads[0] / overheads[2])
            target_check = f"{times[1] / times[0]:.1f}x; {format_at_least(speedups[-1], 2)}"
            yield Row(name, kernel, f"XLA {xla}; {RELEASE_NAME} {release}", target_check)
    yield Row("Speed, geometric mean", "", RELEASE_NAME, format_at_least(geometric_mean(speedups), 2.5))
    yield Row(
        "First-call overhead, geometric mean", "", RELEASE_NAME, format_at_most(geometric_mean(overhead_ratios), 0.33)
    )
