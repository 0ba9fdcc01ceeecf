"""The result tables of a backtest."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from jaxinv.analysis.intervals import estimate_mean

_SHORTFALL_OFFSET = 1e-3  # keeps the logarithm of a shortfall of 0 finite


@dataclass(frozen=True)
class BacktestTables:
    """The results of a backtest.

    Attributes:
        items: A row for each item: its levels for the next period, and its test metrics or why it was not tested.
        runs: A row for each tested item and policy, with the metrics of the test period.
        paths: The demand, the order and the closing stock of each test period, under the recommended policy.
        stock_curves: Each `policy`'s `fill_rate` and `mean_stock` on the items with a target, as safety stock varies.
        choice: The parameters of the policy `adaptive_network` that were selected on the training period.
        settings: The problem's parameters, and the other options.
        description: A summary of the input files.
    """

    items: pd.DataFrame
    runs: pd.DataFrame
    paths: pd.DataFrame
    stock_curves: pd.DataFrame
    choice: dict[str, float]
    settings: dict[str, float | str]
    description: str

    @cached_property
    def costs(self) -> pd.DataFrame:
        """The `controllable_cost` of each tested item (rows) under each policy (columns)."""
        costs = self.runs.pivot(index="item", columns="policy", values="controllable_cost")
        return costs.loc[self.runs["item"].unique(), self.runs["policy"].unique()]

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each policy, over all items. `change`, its interval and the counts are relative to `baseline`."""
        runs = self.runs.assign(served=self.runs["fill_rate"] * self.runs["demand"])
        sums = runs.drop(columns=["item", "fill_rate"]).groupby("policy", sort=False).sum()
        table = sums[["cost", "controllable_cost", "holding", "shortage", "setup", "mean_stock"]]
        table = table.assign(fill_rate=(sums["served"] / sums["demand"]).fillna(1))
        table[["change", "low", "high"]] = [self.estimate_cost_change(policy, "baseline") for policy in table.index]
        for reference in table.index.intersection(["adaptive", "present"]):
            changes = [self.estimate_cost_change(policy, reference)[0] for policy in table.index]
            table[f"change_from_{reference}"] = changes
        if len(self.stock_curves):
            table = table.join(self._summarize_targets(runs))
        excess = self.costs.sub(self.costs["baseline"], axis=0).div(self.costs["baseline"] + 1e-300, axis=0)
        return table.assign(items_better=(excess < -1e-9).sum(), items_worse=(excess > 1e-9).sum()).reset_index()

    def estimate_required_stock(self, policy: str, fill_rate: float) -> float:
        """Return the mean stock at which `policy` would have given the items with a target `fill_rate` in the test.

        The result is NaN if that fill rate is outside the policy's rows in `stock_curves`.
        """
        is_adaptive = policy in ("recommended", "adaptive_network")  # an item with a target gets no correction
        curve = self.stock_curves[self.stock_curves["policy"] == ("adaptive" if is_adaptive else policy)]
        curve = curve[curve["fill_rate"].diff().fillna(1) > 0]
        if curve.empty:
            return np.nan
        # Stock is nearly linear in the logarithm of the shortfall.
        requested, *knots = -np.log(1 + _SHORTFALL_OFFSET - np.array([fill_rate, *curve["fill_rate"]]))
        return float(np.interp(requested, knots, curve["mean_stock"], np.nan, np.nan))

    def _summarize_targets(self, runs: pd.DataFrame) -> pd.DataFrame:
        """Return each policy's figures over the items with a target. Fill rates are weighted by demand."""
        runs = runs.merge(self.items[["item", "target_fill_rate"]].dropna())
        runs["required"] = runs["target_fill_rate"] * runs["demand"]
        sums = runs.groupby("policy")[["required", "served", "demand", "mean_stock"]].sum()
        targets = (sums["required"] / sums["demand"]).fillna(runs["target_fill_rate"].mean())
        return pd.DataFrame(
            {
                "target_fill_rate": targets,
                "achieved_fill_rate": (sums["served"] / sums["demand"]).fillna(1),
                "achieved_stock": sums["mean_stock"],
                "stock_for_target": {name: self.estimate_required_stock(name, rate) for name, rate in targets.items()},
            }
        )

    def estimate_cost_change(self, policy: str, reference: str) -> tuple[float, float, float]:
        """Estimate the total cost of `policy` divided by that of `reference`, minus 1.

        Returns:
            The estimate, and the bounds of a 95% confidence interval that treats the items as a sample.
        """
        policy_costs = self.costs[policy].to_numpy()
        reference_costs = self.costs[reference].to_numpy()
        if not reference_costs.any():
            return np.inf if policy_costs.any() else 0.0, np.nan, np.nan
        ratio = policy_costs.sum() / reference_costs.sum()
        _, lower_offset, upper_offset = estimate_mean((policy_costs - ratio * reference_costs) / reference_costs.mean())
        lower_bound = max(ratio + lower_offset, 0) - 1 if len(policy_costs) > 1 else np.nan
        return ratio - 1, lower_bound, ratio - 1 + upper_offset
