"""Networks: serial systems against stockpyl, the training time of `neural`, and scaling with the node count."""

import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import jaxinv
from bench.harness import (
    Row,
    format_at_least,
    format_at_most,
    format_duration,
    format_rate,
    make_spec,
    measure_best_times,
    measure_seconds,
    run_cli,
    write_spec,
)
from tests.reference import benchmark_instances

NUMPY_1_DIRECTORY = Path(sys.prefix, "numpy1")
UNIFORM_SERIAL_SYSTEM = benchmark_instances.make_shang_song(9, (0.25,) * 4)
PERIODS = 4096
NORMAL_DEMAND = {"kind": "normal", "mean": 5, "deviation": 2}


def run_stockpyl():
    """Run the stockpyl baseline under NumPy 1, and return its values and seconds by job name."""
    script = Path(__file__).parent / "baselines/serial_stockpyl.py"
    environment = os.environ | {"PYTHONPATH": str(NUMPY_1_DIRECTORY)}
    return json.loads(subprocess.run([sys.executable, script], env=environment, check=True, capture_output=True).stdout)


def compare_with_stockpyl():
    """Yield solver and simulator times. stockpyl charges for stock in transit, and does not truncate normal demand."""
    stockpyl_results = run_stockpyl()
    untruncated_demand = NORMAL_DEMAND | {"cut": False}
    normal_system = benchmark_instances.make_serial_system(
        [2, 4, 3, 4], [0.1, 0.2, 0.5, 1], 19, untruncated_demand, pays_in_transit=True
    ) | {"orders": "continuous"}
    for name, problem_table, extra_period_cost in (
        ("poisson", UNIFORM_SERIAL_SYSTEM, 0),
        ("normal", normal_system, 0.5 * 5),
    ):
        solve = partial(
            lambda problem_table: jaxinv.train(jaxinv.make(problem_table)[1], {"kind": "optimal"}).prepared,
            problem_table,
        )
        value, stockpyl_seconds = stockpyl_results[name]
        (jaxinv_seconds,) = measure_best_times(solve)
        np.testing.assert_allclose(value, solve().value.exact + extra_period_cost, rtol=5e-3)
        yield Row(
            f"Serial optimum, {name} demand",
            format_duration(jaxinv_seconds),
            f"stockpyl {format_duration(stockpyl_seconds)}",
            format_at_least(stockpyl_seconds / jaxinv_seconds, 10),
        )
    spec_table = make_spec(
        UNIFORM_SERIAL_SYSTEM | {"periods": PERIODS},
        {"kind": "echelon_base_stock", "levels": [22, 18, 13, 8]},
        2**13,
        PERIODS,
    )
    (jaxinv_seconds,) = measure_best_times(partial(jaxinv.run, spec_table))
    value, stockpyl_seconds = stockpyl_results["simulation"]
    np.testing.assert_allclose(value, jaxinv.run(spec_table).summary["cost_per_period"], rtol=0.05)
    speed = 2**13 * PERIODS / jaxinv_seconds
    stockpyl_speed = stockpyl_results["periods"] / stockpyl_seconds
    baseline_text = f"stockpyl {stockpyl_speed:,.0f} periods/s"
    yield Row(
        "A four-stage line, 8,192 x 4,096",
        format_rate(speed, "periods"),
        baseline_text,
        format_at_least(speed / stockpyl_speed, 10_000),
    )


def measure_training():
    """Yield the cold time for `neural` to come within 1% of the optimum on serial systems."""
    for instance in (1, 4), (4, 19):
        with tempfile.TemporaryDirectory() as directory:
            spec_table = make_spec(
                benchmark_instances.make_alvo_serial(*instance), {"kind": "neural"}, 2048, 1100, seeds=1
            )
            cold = run_cli("run", write_spec(spec_table, directory), "--out", f"{directory}/out", "--no-report")
            results = jaxinv.load(f"{directory}/out")
            optimum = jaxinv.run(spec_table | {"policy": {"kind": "optimal"}})
            gap = results.summary["cost"][0] / optimum.summary["cost"][0] - 1
        assert gap < 0.01
        result_text = f"{cold}; gap {gap:.2%}"
        yield Row(
            "`neural`, serial, lead time {}, b = {}: cold command".format(*instance),
            result_text,
            target_check=format_at_most(cold.seconds, 60, " s"),
        )


def make_tree_network(node_count, fan_out):
    """Return the problem table of a tree with `fan_out` children per node, in breadth-first order."""
    nodes = [{"name": str(index), "lead_time": 2} for index in range(node_count)]
    for index, node in enumerate(nodes):
        node |= {"supplier": str((index - 1) // fan_out)} if index else {}
        node |= {"demand": NORMAL_DEMAND} if index * fan_out + 1 >= node_count else {}
    return {"kind": "network", "orders": "continuous", "node": nodes}


def measure_node_scaling():
    """Yield the throughput and compile time by topology and node count."""
    for topology, fan_out in {"line": 1, "binary tree": 2, "warehouse with stores": 1000}.items():
        for node_count in 5, 50, 500:
            policy = {"kind": "local_base_stock", "levels": [20] * node_count}
            runs = 2**16 // node_count
            job = partial(jaxinv.run, make_spec(make_tree_network(node_count, fan_out), policy, runs, PERIODS))
            first_seconds = measure_seconds(job)
            (warm_seconds,) = measure_best_times(job, rounds=2)
            throughput = format_rate(runs * PERIODS * node_count / warm_seconds, "node-periods")
            result_text = f"{throughput}; compile {format_duration(first_seconds - warm_seconds)}"
            yield Row(f"A {topology}, {node_count} nodes", result_text)


def measure_other_simulators():
    """Yield the throughput of the perishable and dual-sourcing simulators."""
    jobs = {
        "A perishable, life 3, lead time 2": (
            benchmark_instances.make_de_moor(3, 2, "fifo", 7),
            {"kind": "base_stock", "level": 10},
        ),
        "Two suppliers, lead time 4": (
            benchmark_instances.make_dual_sourcing(4, 10, 95, 5, 8),
            {"kind": "dual_index", "level": 22, "expedite_level": 7},
        ),
    }
    for label, (problem_table, policy) in jobs.items():
        (seconds,) = measure_best_times(
            partial(jaxinv.run, make_spec(problem_table | {"periods": PERIODS}, policy, 2**14, PERIODS))
        )
        yield Row(f"{label}, 16,384 x 4,096", format_rate(2**14 * PERIODS / seconds, "periods"))


def generate_rows():
    """Yield all rows of this group."""
    for measure in compare_with_stockpyl, measure_training, measure_node_scaling, measure_other_simulators:
        yield from measure()
