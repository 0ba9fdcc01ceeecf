"""Seeded random instances of the five inventory problems, far from the published ones."""

import numpy as np

from tests.properties.inventory_options import add_random_options

PROBLEM_KINDS = ("inventory", "perishable", "dual_sourcing", "network")
_SUPPLIER_LISTS = ((None, 0), (None, 0, 1), (None, 0, 0), (None, 0, 0, 0))


def draw_instance(seed):
    """Return a problem's table, and the kind of the rule that Rollout starts from on it."""
    rng = np.random.default_rng([22, seed])
    kind = "joint_replenishment" if seed % 10 == 9 else PROBLEM_KINDS[seed % len(PROBLEM_KINDS)]
    periods, warmup = _choose(rng, [(8, 0), (20, 5), (60, 0), (60, 20), (250, 50)])
    cost_ratio = _draw_log_uniform(rng, 1e3, 1e7) if rng.random() < 0.35 else _draw_log_uniform(rng, 1, 200)
    demand_mean = _draw_log_uniform(rng, 0.05, 0.5) if rng.random() < 0.25 else _draw_log_uniform(rng, 1, 30)
    table, rule_kind = _BUILDERS[kind](rng, demand_mean, cost_ratio)
    variant_rng = np.random.default_rng([26, seed])  # a separate stream, so that the other draws do not depend on it
    if kind == "dual_sourcing":
        table["expedite_lead_time"] = int(variant_rng.integers(table["lead_time"]))
    if kind == "network":
        rule_kind = _add_node_limits(variant_rng, table["node"], demand_mean) or rule_kind
    return {"kind": kind, "periods": periods, "warmup": warmup} | table, rule_kind


def _choose(rng, options):
    return options[rng.integers(len(options))]


def _draw_log_uniform(rng, low, high):
    return float(f"{np.exp(rng.uniform(np.log(low), np.log(high))):.3g}")


def _draw_demand(rng, mean):
    if mean < 2 or rng.random() < 0.7:
        return {"kind": _choose(rng, ["poisson", "poisson", "geometric"]), "mean": mean}
    correlation = _choose(rng, [-0.5, 0.5, 0.8, 0.95])
    shock_variance = (0.3 * mean) ** 2 * (1 - correlation**2)
    return {
        "kind": "ar_garch",
        "correlation": correlation,
        "intercept": mean * (1 - correlation),
        "initial_demand": round(mean * rng.uniform(0.3, 2)),
        "variance_offset": shock_variance,
        "initial_variance": shock_variance,
        "initial_shock": 0,
        "shock_weight": 0,
        "variance_weight": 0,
    }


def _draw_initial_stock(rng, mean, allows_backlog):
    return round(mean * rng.uniform(-3 * allows_backlog, 20)) if rng.random() < 0.5 else 0


def _build_inventory(rng, mean, cost_ratio):
    unmet = _choose(rng, ["backlog", "lost"])
    table = {
        "unmet": unmet,
        "lead_time": _choose(rng, [0, 1, 2]),
        "shortage_cost": cost_ratio,
        "setup_cost": _choose(rng, [0, mean * _draw_log_uniform(rng, 1, 10) ** 2 / 2]),
        "initial_stock": _draw_initial_stock(rng, mean, unmet == "backlog"),
        "demand": _draw_demand(rng, mean),
    }
    return add_random_options(rng, table, mean) if rng.random() < 0.5 else table, "reorder_point"


def _build_perishable(rng, mean, cost_ratio):
    unit_cost = _choose(rng, [0, _draw_log_uniform(rng, 0.1, 10)])
    table = {
        "life": _choose(rng, [1, 2, 3]),
        "lead_time": _choose(rng, [0, 1, 2]),
        "issue": _choose(rng, ["fifo", "lifo"]),
        "discount": _choose(rng, [1, 0.99, 0.8]),
        "unit_cost": unit_cost,
        "shortage_cost": unit_cost + cost_ratio,
        "waste_cost": _draw_log_uniform(rng, 0.1, 20),
        "demand": _draw_demand(rng, mean),
    }
    return table, "waste_aware_base_stock"


def _build_dual_sourcing(rng, mean, cost_ratio):
    table = {
        "lead_time": _choose(rng, [1, 2, 3]),
        "expedite_cost": _draw_log_uniform(rng, 0.2, 100),
        "shortage_cost": cost_ratio,
        "initial_stock": _draw_initial_stock(rng, mean, True),
        "demand": _draw_demand(rng, mean),
    }
    return table, "capped_dual_index"


def _build_network(rng, mean, cost_ratio):
    suppliers = _choose(rng, _SUPPLIER_LISTS)
    nodes = []
    for index, supplier in enumerate(suppliers):
        node = {"name": f"node{index}", "lead_time": _choose(rng, [1, 2])}
        if supplier is not None:
            node["supplier"] = f"node{supplier}"
        if index in suppliers:
            node["holding_cost"] = _draw_log_uniform(rng, 0.1, 1.5)
            node["initial_stock"] = _draw_initial_stock(rng, mean, False)
        else:
            node["holding_cost"] = _draw_log_uniform(rng, 0.5, 3)
            node["shortage_cost"] = cost_ratio * _draw_log_uniform(rng, 0.3, 1)
            node["demand"] = _draw_demand(rng, mean * _draw_log_uniform(rng, 0.1, 3))
        nodes.append(node)
    return {"node": nodes, "unmet": _choose(rng, ["backlog", "backlog", "lost"])}, "echelon_base_stock"


def _build_joint_replenishment(rng, mean, cost_ratio):
    """Two items. The fits use no importance sampling, so the cost ratio is moderate."""
    item_means = [mean * _draw_log_uniform(rng, 0.2, 1) for _ in range(2)]
    setup_cost = mean * _draw_log_uniform(rng, 1, 8) ** 2 / 2
    items = [
        {
            "name": f"item{index}",
            "demand": {"kind": _choose(rng, ["poisson", "geometric"]), "mean": item_mean},
            "holding_cost": _draw_log_uniform(rng, 0.5, 2),
            "shortage_cost": min(cost_ratio, 100) * _draw_log_uniform(rng, 1, 3),
            "setup_cost": _choose(rng, [0, setup_cost / 3]),
        }
        for index, item_mean in enumerate(item_means)
    ]
    table = {
        "item": items,
        "setup_cost": setup_cost,
        "lead_time": _choose(rng, [0, 1, 2]),
        "discount": _choose(rng, [1, 0.99]),
        "capacity": _choose(rng, [None, None, int(np.ceil(sum(item_means) * rng.uniform(3, 8)))]),
    }
    return table, "cost_threshold"


def _add_node_limits(rng, nodes, mean):
    """Add capacities to some nodes. Add set-up costs to some lines of two nodes, and then return their rule's kind."""
    for node in nodes:
        if rng.random() < 0.2:
            node["capacity"] = int(np.ceil(mean * rng.uniform(2, 10)))
    if len(nodes) > 2 or rng.random() < 0.4:  # `measure_gap_to_grid` covers at most four levels
        return None
    for node in nodes:
        node["setup_cost"] = mean * _draw_log_uniform(rng, 1, 8) ** 2 / 2
    return "echelon_reorder_point"


_BUILDERS = {
    "inventory": _build_inventory,
    "perishable": _build_perishable,
    "dual_sourcing": _build_dual_sourcing,
    "network": _build_network,
    "joint_replenishment": _build_joint_replenishment,
}
