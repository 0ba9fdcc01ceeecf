"""The time to come within 0.5% of the optimum on one lost-sales instance, against DynaPlex's DCL."""

import tempfile

import dynaplex
from dynaplex.machine import Shape
from dynaplex.models.lost_sales import BaseStockPolicy, LostSalesFeaturizer

import jaxinv
from bench.harness import Row, format_at_most, format_duration, make_spec, measure_seconds
from bench.problems import make_dynaplex_lost_sales, make_lost_sales

LEAD_TIME = 4
SHORTAGE_COST = 9
MAX_GAP = 0.005
MAX_GENERATIONS = 4
# These give a standard error of 0.05%.
RUN_COUNT = 4096
WARMUP = 128
SCORED_PERIODS = 1024
# DCL's defaults are for a cluster. These are much smaller, and a generation still takes minutes.
DCL_SETTINGS = {"n": 3000, "m": 100, "h": 20, "network": dynaplex.MLP(hidden=[64, 64])}


def generate_rows():
    """Yield the training time of `neural`, against that of DCL until it reaches `MAX_GAP` or `MAX_GENERATIONS`."""
    problem = make_lost_sales(LEAD_TIME, SHORTAGE_COST)
    model = make_dynaplex_lost_sales(LEAD_TIME, SHORTAGE_COST)
    policies = [{"kind": "neural"}, {"kind": "optimal", "criterion": "average"}]
    jaxinv_seconds = measure_seconds(lambda: jaxinv.run(make_spec(problem, policies[0], 1, WARMUP + SCORED_PERIODS)))
    summary = jaxinv.run(make_spec(problem, policies, RUN_COUNT, WARMUP + SCORED_PERIODS, warmup=WARMUP)).summary
    assert summary["gap"][0] <= MAX_GAP

    comparer = dynaplex.PolicyComparer(
        model, number_of_trajectories=RUN_COUNT, warmup_time=WARMUP, horizon=SCORED_PERIODS
    )
    with tempfile.TemporaryDirectory() as directory:
        shape = Shape(processes=1, engines=1, workers=2, slots=512)
        learner = dynaplex.DCL(
            model, BaseStockPolicy(model), features=LostSalesFeaturizer, workdir=directory, verbose=False,
            machine=None, gen0=shape, trained=shape, **DCL_SETTINGS,
        )  # fmt: skip
        dcl_seconds = 0
        for generations in range(1, MAX_GENERATIONS + 1):
            dcl_seconds += measure_seconds(lambda generations=generations: learner.run(generations))
            gap = comparer.assess(learner.run(generations)[-1]).mean / summary["exact_value"][1] - 1
            if gap <= MAX_GAP:
                break
    yield Row(
        "`neural` with its compile, lost sales, lead time 4, b = 9",
        f"{format_duration(jaxinv_seconds)}, gap {summary['gap'][0]:.2%}",
        f"DCL {format_duration(dcl_seconds)}, gap {gap:.2%} after {generations} generations",
        format_at_most(jaxinv_seconds / dcl_seconds, 0.5),
    )
