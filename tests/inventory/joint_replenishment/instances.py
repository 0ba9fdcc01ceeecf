"""Small joint replenishment problems."""

import numpy as np

import jaxinv


def make_table(demands, seed=0, has_item_setups=True, **keys):
    """Return a problem with an item for each of `demands`, and random cost rates."""
    rng = np.random.default_rng(seed)
    items = [
        {
            "name": f"item {index}",
            "demand": demand,
            "unit_cost": rng.uniform(0, 1),
            "holding_cost": rng.uniform(0.5, 1.5),
            "shortage_cost": rng.uniform(4, 12),
            "setup_cost": rng.uniform(0, 3) * has_item_setups,
        }
        for index, demand in enumerate(demands)
    ]
    return {"kind": "joint_replenishment", "setup_cost": 20, "lead_time": 1, "item": items} | keys


def make_problem(*arguments, **keys):
    return jaxinv.make(make_table(*arguments, **keys))[1]


def make_periodic(phases):
    return {"kind": "periodic", "phases": list(phases)}


def make_periodic_poisson(means):
    return make_periodic({"kind": "poisson", "mean": mean} for mean in means)
