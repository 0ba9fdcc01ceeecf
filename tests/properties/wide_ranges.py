"""Problems drawn from wide parameter ranges. The tests run a few.

`python -m tests.properties.wide_ranges CHECK [FIRST] STOP` runs many. The checks are `learners` and `planners`.
"""

import sys
from functools import partial

import jax
import numpy as np
import pandas as pd

import jaxinv
from jaxinv.core import prepared
from jaxinv.core.binding import bind_problem
from jaxinv.core.problem import configure_problem
from jaxinv.learning.optimal import Optimal
from tests.reference import inventory as reference

LEARNERS = [
    {"name": "S", "kind": "sarsa"},
    {"name": "SL", "kind": "sarsa", "trace_decay": 0.7},
    {"name": "RG", "kind": "residual_gradient"},
    {"name": "DCB", "kind": "residual_gradient", "credit_back": 2},
]
LEAD_TIMES = (0, 1, 2, 5, 20)  # each needs a compilation


def draw_log_uniform(rng, low, high):
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def draw_learning_problem(seed):
    """Return a problem whose shortages are frequent enough to learn from, and whose lots are worth ordering."""
    shape_rng = np.random.default_rng([0, seed // 4])  # four seeds share their compilations
    rng = np.random.default_rng([1, seed])
    mean = draw_log_uniform(shape_rng, 0.05, 1e5)
    holding_cost = draw_log_uniform(rng, 1e-3, 1e3)
    demand = {"kind": shape_rng.choice(["poisson", "geometric"]).item(), "mean": mean}
    if shape_rng.random() < 0.3:
        demand = {
            "kind": "ar_garch",
            "correlation": rng.uniform(-0.8, 0.9),
            "variance_offset": draw_log_uniform(rng, 5, 100),
        }
        mean = 15
    cycle = draw_log_uniform(rng, 1, 100) * (rng.random() < 0.65)
    unmet = shape_rng.choice(["backlog", "lost"]).item()
    unit_cost = draw_log_uniform(rng, 1, 100) * holding_cost
    return {
        "kind": "inventory",
        "demand": demand,
        "lead_time": shape_rng.choice(LEAD_TIMES).item(),
        "unmet": unmet,
        "holding_cost": holding_cost,
        "unit_cost": unit_cost,
        "setup_cost": holding_cost * mean * cycle**2 / 2,
        "shortage_cost": holding_cost * draw_log_uniform(rng, 1, 500)
        + (unit_cost + holding_cost * cycle) * (unmet == "lost"),
    }


def measure_learner_ratios(problem):
    """Return each learner's mean cost over the last half of 20,000 periods, as a multiple of a fitted (s,S) rule's.

    `stock` is the stock held in its worst run, as a multiple of the random policy's.
    """
    policies = [*LEARNERS, {"kind": "reorder_point"}, {"kind": "random"}]
    settings = {"periods": 20_000, "warmup": 10_000, "replications": 16, "confirm_replications": 0}
    results = jaxinv.run({"problem": problem, "policy": policies} | settings)
    costs = results.summary.set_index("policy")["controllable_cost"].fillna(np.inf)
    stocks = results.runs.groupby("policy", observed=True)["stock_held"].max()
    return pd.DataFrame({"cost": costs / costs["reorder_point"], "stock": stocks / stocks["random"]})[: len(LEARNERS)]


def draw_planning_problem(seed):
    """Six consecutive seeds share a compilation: the scale of demand and of the cycle, and the rarity of shortages."""
    shape_rng = np.random.default_rng([2, seed // 6])
    rng = np.random.default_rng([3, seed])
    unmet = shape_rng.choice(["backlog", "lost"]).item()
    lead_time = shape_rng.choice(LEAD_TIMES).item()
    is_small = unmet == "lost" and shape_rng.random() < 0.6  # so that the solver can handle it
    mean = draw_log_uniform(shape_rng, 0.055, 9 if is_small else 9e4) * rng.uniform(0.9, 1.1)
    cycle = draw_log_uniform(shape_rng, 1.1, 180) * (shape_rng.random() < 0.65)
    min_rare_ratio = 1000 / min(lead_time + 1, 8)
    ratio = draw_log_uniform(rng, *((1, min_rare_ratio) if shape_rng.random() < 0.5 else (min_rare_ratio, 1e6)))
    if unmet == "lost" and mean * (lead_time + 1 + cycle) > 100:  # too large for exact costs, so they are sampled
        ratio = draw_log_uniform(np.random.default_rng([4, seed]), 1, 100)
    holding_cost = draw_log_uniform(rng, 1e-3, 1e3)
    unit_cost = holding_cost * draw_log_uniform(rng, 1, 100) * (rng.random() < 0.5)
    stock = (rng.random() < 0.7) * mean * rng.uniform(-5 * (unmet == "backlog"), 30)
    return {
        "kind": "inventory",
        "periods": 60 if cycle < 30 else 240,
        "demand": {"kind": shape_rng.choice(["poisson", "geometric"]).item(), "mean": mean},
        "lead_time": lead_time,
        "unmet": unmet,
        "holding_cost": holding_cost,
        "unit_cost": unit_cost,
        "setup_cost": holding_cost * mean * (cycle * rng.uniform(0.9, 1.1)) ** 2 / 2,
        "shortage_cost": holding_cost * ratio + unit_cost * (unmet == "lost"),
        "initial_stock": round(stock, int(unmet == "backlog" or ratio < 100)),
    }


def measure_planner_gaps(table):
    """Return the optimality gaps of the planners, with shortage costs as exact expectations where possible.

    `bounds`, `beaten` and `rollout` are in standard errors: by how many the optimum's mean lies outside its
    bounds, the best other policy is cheaper, and Rollout costs more than its rule. `fit` and `neural` are relative.
    """
    problem = jaxinv.make(table)[1]
    is_lost = table["unmet"] == "lost"
    mean = table["demand"]["mean"]
    is_sampled = reference.compute_shortage_penalty(table) < 100 * table["holding_cost"]
    with jax.enable_x64(mean * (table["periods"] + 50) > 2**23):  # float32 would not represent every integer
        policies = {"rollout": jaxinv.train(problem, "rollout")}
        rule = policies["rule"] = policies["rollout"].prepared
        if is_solvable(problem):
            policies |= {kind: jaxinv.train(problem, kind) for kind in ("optimal", "neural")}
        paths = {
            name: simulate_paths(problem, policy, 16 if name == "rollout" else 512) for name, policy in policies.items()
        }
    is_small = max((path["position"] + path["order"]).max() for path in paths.values()) < 400
    is_exact = not is_lost or (is_small and table["initial_stock"] % 1 == 0)
    if not (is_exact or is_sampled):
        return pd.DataFrame({"value": {}})

    def compute_costs(path):
        if is_exact:
            return reference.compute_expected_costs(table, path["stock"], path["order"])
        return path["controllable_cost"].sum(0)

    def compute_z_score(costs, baseline_costs):
        run_count = min(np.size(values) for values in (costs, baseline_costs) if np.ndim(values))
        excess = np.resize(costs, run_count) - np.resize(baseline_costs, run_count)
        return excess.mean() / (excess.std() / run_count**0.5 + 1e-4 * policy_costs["rule"].mean())

    policy_costs = {name: compute_costs(path) for name, path in paths.items()}
    gaps = {"rollout": compute_z_score(policy_costs["rollout"], policy_costs["rule"])}
    if "optimal" in policy_costs:
        best = policy_costs["optimal"]
        _, *bounds = policies["optimal"].prepared.value
        low, high = table["periods"] * (np.array(bounds) - table["unit_cost"] * mean)
        gaps["bounds"] = max(compute_z_score(low, best), compute_z_score(best, high))
        gaps["beaten"] = max(compute_z_score(best, other) for other in policy_costs.values())
        gaps["neural"] = policy_costs["neural"].mean() / best.mean() - 1
    if not is_lost or is_sampled or table["lead_time"] <= 2:
        lot = (2 * table["setup_cost"] * mean / table["holding_cost"]) ** 0.5
        gaps["fit"] = measure_gap_to_grid(
            table, (float(rule.reorder_point), float(rule.order_up_to)), lot, is_lost and is_sampled
        )
    return pd.DataFrame({"value": gaps})


def is_solvable(problem):
    """Whether the solver takes seconds: under lost sales, up to 15,000 states."""
    try:
        optimal = bind_problem(Optimal(), configure_problem(problem))
        return optimal.preparing_footprint(problem.episode.periods) < 32 * 15_000 or problem.unmet == "backlog"
    except jaxinv.InputError as error:
        assert "and the limit is" in str(error), error
        return False


def simulate_paths(problem, policy, run_count):
    """Return some columns of the first `run_count` runs of a sweep, as [period, run]."""
    status, columns = simulate_replications(prepared(problem), policy, np.arange(run_count))
    assert not status.any()
    return {name: np.asarray(values, float).T for name, values in columns.items()}


@jax.jit
@partial(jax.vmap, in_axes=(None, None, 0))
def simulate_replications(problem, policy, replication):
    columns = "stock", "position", "order", "controllable_cost"
    result = jaxinv.simulate(problem, policy, jaxinv.replication(replication), record=columns)
    return result.status, result.path


def measure_gap_to_grid(problem, fitted, lot, is_sampled):
    """Return a fitted (s,S) rule's gap to the best of a wide grid, whose best points are scored again."""
    rng = np.random.default_rng(0)
    periods = problem["periods"]
    period_demand, lead_time_demand = (
        reference.make_total_demand_distribution(problem["demand"], length) for length in (1, problem["lead_time"] + 1)
    )

    def estimate_mean_costs(low, high, run_count):
        stocks, orders, costs = reference.simulate_reorder_point(
            problem, low, high, period_demand.rvs((periods, run_count), rng)
        )
        return (costs if is_sampled else reference.compute_expected_costs(problem, stocks, orders)).mean(1)

    lot = min(lot, periods * period_demand.mean())
    radius = 2 * lead_time_demand.std() + 2
    lows = np.unique(
        np.round(
            np.append(fitted[0] + radius * np.linspace(-1, 1, 9), lead_time_demand.mean() - lot * np.linspace(0, 1, 4))
        )
    )
    highs = np.unique(
        np.round(
            np.append(
                fitted[1] + radius * np.linspace(-1, 1, 9), lead_time_demand.mean() + lot * np.linspace(0, 2.5, 48)
            )
        )
    )
    low, high = (axis.ravel() for axis in np.meshgrid(lows, highs))
    best = estimate_mean_costs(low, high, 32).argsort()[:7]
    costs = estimate_mean_costs(np.append(fitted[0], low[best]), np.append(fitted[1], high[best]), 100_000 // periods)
    if costs[0] > 1.002 * costs.min():  # the minimum of noisy means is biased low, so it is scored again
        pair = ([fitted[axis], levels[best][costs.argmin() - 1]] for axis, levels in enumerate((low, high)))
        costs = estimate_mean_costs(*map(np.array, pair), 2_000_000 // periods)
    return costs[0] / costs.min() - 1


CHECKS = {
    "learners": (draw_learning_problem, measure_learner_ratios),
    "planners": (draw_planning_problem, measure_planner_gaps),
}

if __name__ == "__main__":
    draw_problem, measure_problem = CHECKS[sys.argv[1]]
    tables = {}
    for seed in range(*map(int, sys.argv[2:])):
        tables[seed] = measure_problem(draw_problem(seed))
        print(seed, tables[seed].round(4).to_dict(), draw_problem(seed), flush=True)
    print(pd.concat(tables).groupby(level=1, observed=True).describe(percentiles=[0.5, 0.9]).T.to_string())
