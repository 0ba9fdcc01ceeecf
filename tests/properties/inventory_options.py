"""Random options and demand models for the instances of `inventory`."""

from math import ceil

import numpy as np

_OPTION_PROBABILITY = 0.4


def add_random_options(rng, table, mean):
    """Return `table`, whose mean demand is `mean`, with a random subset of the options."""
    review_period = int(rng.integers(2, 5))
    min_order = ceil(mean * rng.uniform(0.5, 3))
    options = {
        "review_period": review_period,
        "min_order": min_order,
        "yield_rate": round(rng.uniform(0.5, 1), 2),
        "discount": float(rng.choice([0.8, 0.99])),
        "lead_time_pmf": rng.dirichlet(np.ones(rng.integers(2, 4))).tolist(),
        "demand": _draw_demand(rng, mean),
    }
    table = table | {name: value for name, value in options.items() if rng.random() < _OPTION_PROBABILITY}
    if "lead_time_pmf" in table:
        table |= {"lead_time": len(table["lead_time_pmf"]) - 1, "order_crossing": bool(rng.integers(2))}
    if rng.random() < _OPTION_PROBABILITY:
        required_order = mean * table.get("review_period", 1) / table.get("yield_rate", 1)
        table["capacity"] = max(table.get("min_order", 1), ceil(required_order * rng.uniform(1.1, 3)))
    return table


def _draw_demand(rng, mean):
    phases = [_draw_phase(rng, mean * rng.uniform(0.3, 1.7)) for _ in range(rng.choice([1, 2, 3, 7]))]
    return {"kind": "periodic", "phases": phases} if len(phases) > 1 else phases[0]


def _draw_phase(rng, mean):
    largest = ceil(2 * mean)
    options = [
        {"kind": "poisson", "mean": mean},
        {"kind": "binomial", "trials": largest, "probability": mean / largest},
        {"kind": "discrete", "values": [0, largest], "probabilities": [1 - mean / largest, mean / largest]},
    ]
    return options[rng.integers(len(options))]
