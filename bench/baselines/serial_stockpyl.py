"""stockpyl on serial systems. It needs NumPy 1.26, so it runs as a separate script that prints JSON results."""

import json
import time

from stockpyl.demand_source import DemandSource
from stockpyl.sim import simulation
from stockpyl.ssm_serial import optimize_base_stock_levels
from stockpyl.supply_chain_network import serial_system

PERIODS = 4000


def solve_optimum(echelon_costs, lead_times, shortage_cost, **demand):
    """Return the optimal cost. Lists start upstream, and the last lead time includes the period of demand."""
    parameters = {"echelon_holding_cost": echelon_costs, "lead_time": lead_times, "stockout_cost": shortage_cost}
    return float(optimize_base_stock_levels(num_nodes=4, demand_source=DemandSource(**demand), **parameters)[1])


def simulate_serial_system():
    """Return the simulated cost per period of a four-stage system under an echelon base-stock policy."""
    network = serial_system(
        4, local_holding_cost=[0.25, 0.5, 0.75, 1], shipment_lead_time=1, stockout_cost=[0, 0, 0, 9],
        demand_type="P", mean=4, policy_type="EBS", base_stock_level=[22, 18, 13, 8],
    )  # fmt: skip
    return float(simulation(network, PERIODS, rand_seed=0, progress_bar=False, consistency_checks="N")) / PERIODS


def time_best_call(function):
    """Return the result of `function()` and its minimum seconds over three calls."""
    times = []
    for _ in range(3):
        start = time.perf_counter()
        value = function()
        times.append(time.perf_counter() - start)
    return value, min(times)


if __name__ == "__main__":
    jobs = {
        "poisson": lambda: solve_optimum([0.25] * 4, [1] * 4, 9, type="P", mean=4),
        "normal": lambda: solve_optimum([0.1, 0.1, 0.3, 0.5], [2, 4, 3, 5], 19, type="N", mean=5, standard_deviation=2),
        "simulation": simulate_serial_system,
    }
    print(json.dumps({name: time_best_call(function) for name, function in jobs.items()} | {"periods": PERIODS}))
