"""The properties that must hold on every random instance.

`python -m tests.properties.checks SEED` prints one instance's measurements as JSON. It needs a process of its own,
whose peak memory is measured.
"""

import json
import sys

import jaxinv
from jaxinv.engine import estimate
from jaxinv.engine.plan import Plan
from jaxinv.spec.spec import load_spec
from tests.properties.instances import draw_instance
from tests.properties.scoring import Scorer, measure_gap_to_grid
from tests.support import read_peak_memory

LIMITS = {
    "exit_status": 0,
    "rule_above_grid": 0.01,
    "phased_above_shared": 0.01,
    "neural_above_rule": 0.0,
    "rollout_above_rule": 0.0,
    "balanced_above_rule": 0.0,
    "optimal_above_best": 0.0,
    "bound_above_best": 0.0,
    "memory_above_estimate": 0.0,
}
_STANDARD_ERRORS = 4  # that a difference must exceed: a run of 200 instances makes about 1,000 comparisons
_ROUNDING_ERROR = 1e-4
_MAX_SOLVER_FOOTPRINT = 3e7  # a larger solve takes more than seconds
_POLICY_PERIODS = 2**17
_ROLLOUT_PERIODS = 2**13


def measure_instance(seed):
    """Return the quantities of `LIMITS` that apply. Costs are relative, and net of their sampling error."""
    table, rule_kind = draw_instance(seed)
    kinds = [rule_kind, "neural", *_list_planner_kinds(table)]
    spec = _build_spec(table, kinds)
    memory_estimate = estimate.estimate_resources(Plan(load_spec(spec)), 1).memory_bytes
    results = jaxinv.run(spec, workers=1)
    peak_memory = read_peak_memory()
    assert set(results.runs["status"]) == {"ok"}

    policies = {kind: results.policy(table["kind"], kind) for kind in kinds[1:]}
    measurements = _compare_policies(table, rule_kind, policies, results.runs.get("lower_bound"))
    return {"memory_above_estimate": peak_memory / memory_estimate - 1} | measurements


def measure_planners(seed):
    """Return the quantities of `measure_instance` that need no sweep and no training, which take most of its time."""
    table, rule_kind = draw_instance(seed)
    problem = jaxinv.make(table)[1]
    policies = {kind: jaxinv.train(problem, kind) for kind in _list_planner_kinds(table)}
    return _compare_policies(table, rule_kind, policies)


def _compare_policies(table, rule_kind, policies, bounds=None):
    """Compare `policies` with each other, with the rule that Rollout starts from, and with the lower `bounds`."""
    problem = jaxinv.make(table)[1]
    scorer = Scorer(problem)
    shared_rule = policies["rollout"].prepared  # the same fit as the rule's own, with the names of its levels
    costs = {
        kind: scorer.score_policy(policy, scorer.count_runs(_ROLLOUT_PERIODS if kind == "rollout" else _POLICY_PERIODS))
        for kind, policy in (policies | {rule_kind: shared_rule}).items()
    }
    measurements = {}
    if getattr(shared_rule, "by_phase", False):  # a grid over every phase's levels would be too large
        shared_rule = jaxinv.train(problem, rule_kind)
        shared_costs = scorer.score_policy(shared_rule, scorer.count_runs(_POLICY_PERIODS))
        measurements["phased_above_shared"] = _measure_excess(costs[rule_kind], shared_costs)
    if rule_kind == "cost_threshold":  # its five levels are too many for a grid, and this rule has three
        shared_rule = jaxinv.train(problem, "aggregate_order_up_to")
    measurements["rule_above_grid"] = measure_gap_to_grid(scorer, shared_rule)
    for kind in {"neural", "rollout", "balanced"} & costs.keys():
        measurements[f"{kind}_above_rule"] = _measure_excess(costs[kind], costs[rule_kind])
    if "optimal" in costs:
        others = [costs[kind] for kind in costs if kind != "optimal"]
        measurements["optimal_above_best"] = max(_measure_excess(costs["optimal"], other) for other in others)
    if bounds is not None and bounds.notna().any():
        bound = bounds.max() * (table["periods"] - table["warmup"])
        measurements["bound_above_best"] = max(_measure_excess(0 * other + bound, other) for other in costs.values())
    return {name: float(value) for name, value in measurements.items()}


def _list_planner_kinds(table):
    return ["rollout", *(kind for kind in ("optimal", "balanced") if _is_solvable(table, kind))]


def _build_spec(table, kinds):
    policies = [{"kind": kind} for kind in kinds]
    return {"problem": table, "policy": policies, "replications": 16, "confirm_replications": 0, "seeds": 1, "paths": 0}


def _is_solvable(table, kind):
    try:
        plan = Plan(load_spec(_build_spec(table, [kind])))
    except jaxinv.InputError:
        return False
    return kind == "balanced" or plan.max_preparation_bytes < 4 * _MAX_SOLVER_FOOTPRINT


def _measure_excess(costs, reference_costs):
    """Return a lower confidence bound on the relative excess of paired costs."""
    run_count = min(len(costs), len(reference_costs))
    differences = costs[:run_count] - reference_costs[:run_count]
    lower_bound = differences.mean() - _STANDARD_ERRORS * differences.std() / run_count**0.5
    return lower_bound / max(reference_costs.mean(), 1e-9) - _ROUNDING_ERROR


if __name__ == "__main__":
    print(json.dumps(measure_instance(int(sys.argv[1]))))
