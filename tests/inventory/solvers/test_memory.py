"""Each solver's `preparing_footprint` covers its peak memory, and oversized problems are rejected early."""

import tracemalloc

import pytest

import jaxinv
from jaxinv.core.binding import bind_problem
from jaxinv.core.problem import configure_problem
from jaxinv.learning.optimal import Optimal
from tests.reference import benchmark_instances
from tests.reference.periodic import make_periodic_poisson


def create_poisson(mean):
    return {"demand": {"kind": "poisson", "mean": mean}}


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


CASES = {
    "perishable, large demand": ({"kind": "perishable", "life": 2, "periods": 3} | create_poisson(110), None),
    "perishable, LIFO": (
        {"kind": "perishable", "issue": "lifo", "lead_time": 2, "warmup": 9} | create_poisson(3),
        None,
    ),
    "perishable, exact cost": (benchmark_instances.make_de_moor(4, 1, "lifo", 7), "discounted"),
    "dual sourcing": ({"kind": "dual_sourcing", "lead_time": 3, "expedite_cost": 12, "periods": 9}, None),
    "dual sourcing, large demand": ({"kind": "dual_sourcing", "lead_time": 1} | create_poisson(200), "average"),
    "perishable, periodic": (
        {"kind": "perishable", "life": 2, "discount": 0.9, "demand": make_periodic_poisson(range(5, 17))},
        "discounted",
    ),
    "dual sourcing, periodic": (
        {"kind": "dual_sourcing", "lead_time": 1, "demand": make_periodic_poisson(range(30, 50))},
        "average",
    ),
    "lost sales": ({"kind": "inventory", "unmet": "lost", "lead_time": 4, "warmup": 9} | create_poisson(5), None),
    "backlog, long lead time": ({"kind": "inventory", "lead_time": 100, "periods": 110} | create_poisson(50), None),
    "autocorrelated": ({"kind": "inventory", "setup_cost": 100, "periods": 8, "warmup": 2}, None),
    "line, skewed demand": (
        benchmark_instances.make_serial_system([3, 2], [0.5, 1], 9, {"kind": "geometric", "mean": 300}),
        "average",
    ),
    "line, short run": (benchmark_instances.make_alvo_serial(4, 19) | {"periods": 20, "warmup": 0}, None),
}


@pytest.mark.parametrize("name", CASES)
def test_footprint_covers_peak_memory(name):
    table, criterion = CASES[name]
    problem = jaxinv.make(table)[1]
    periods = problem.episode.periods
    policy = bind_problem(Optimal(criterion=criterion), configure_problem(problem))
    assert measure_peak_bytes(lambda: policy.prepare(periods, None)) < 4 * policy.preparing_footprint(periods)


def test_huge_perishable_demand_is_rejected_before_allocation():
    problem = jaxinv.make({"kind": "perishable", "life": 2, "lead_time": 1} | create_poisson(1000))[1]

    def assert_rejected():
        with pytest.raises(jaxinv.InputError, match="count demand in larger units"):
            jaxinv.train(problem, "optimal")

    assert measure_peak_bytes(assert_rejected) < 5e6
