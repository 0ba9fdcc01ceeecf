"""Compare policies by the mean stock that they need for a fill rate, by replaying them with other safety stocks."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from jaxinv.replenishment.planning import PolicyOverrides, ReplenishmentPlan
from jaxinv.replenishment.replay import FixedLevels, ReplayResult, ReplaySimulator

# The rows have the variant counts of the backtest's other replays, so they share their compilations.
_SERVICE_FACTOR_MULTIPLIERS = np.geomspace(1 / 4, 4, 9).reshape(-1, 3)
_SAFETY_FACTOR_OFFSETS = np.reshape([-3, -2, -1.3, -0.7, -0.3, 0, 0.3, 0.7, 1.3, 2, 3, 4.5, 7, 11, 18, 30], (-1, 2))


def simulate_stock_curves(
    simulator: ReplaySimulator, plan: ReplenishmentPlan, levels_by_policy: Mapping[str, FixedLevels]
) -> pd.DataFrame:
    """Return rows of `policy`, `fill_rate` and `mean_stock` in the test period, over the items with a target.

    A fixed rule's levels are shifted by multiples of the standard deviation of lead-time demand, and the adaptive
    rule's service factors are scaled.
    """
    has_target = plan.item_settings.has_fill_rate_target
    if plan.overrides.service_factor is None:
        return pd.DataFrame(columns=["policy", "fill_rate", "mean_stock"])

    def tabulate_variants(policy: str, results: Iterable[ReplayResult]) -> pd.DataFrame:
        metrics = [result.metrics for result in results]
        demand, fill_rates, stock = (
            np.hstack([variants[name] for variants in metrics]) for name in ("demand", "fill_rate", "stock_held")
        )
        unmet = np.sum(demand * (1 - fill_rates), 0, where=has_target[:, None])
        fill_rate = 1 - unmet / (demand[has_target].sum(0) + 1e-300)
        mean_stock = (stock / simulator.scored_counts[:, None])[has_target].sum(0)
        return pd.DataFrame({"policy": policy, "fill_rate": fill_rate, "mean_stock": mean_stock})

    service_factors = (plan.overrides.service_factor[:, None] * row for row in _SERVICE_FACTOR_MULTIPLIERS)
    adaptive_results = (simulator.submit_adaptive_rules(PolicyOverrides(0 * row, row))() for row in service_factors)
    curves = [tabulate_variants("adaptive", adaptive_results)]
    for policy, levels in levels_by_policy.items():
        shifts = (simulator.interval_stds[:, None] * row for row in _SAFETY_FACTOR_OFFSETS)
        results = (simulator.submit_fixed_rules(simulator.shift_levels(levels, shift))() for shift in shifts)
        curves.append(tabulate_variants(policy, results))
    return pd.concat(curves, ignore_index=True)
